/** Tells a deliberate click or key press from one that was meant for something else. */

/** For this long after buttons have appeared or moved, a click was probably aimed at what was there before. */
export const CLICK_GUARD_MS = 600;

/** Whether this is the second click of a double click, or a later one. */
export function isRepeatClick(event: MouseEvent): boolean {
  return event.detail > 1;
}

/** Whether Enter was pressed, other than to confirm a word in an input method editor. */
export function isEnterKey(event: KeyboardEvent): boolean {
  return event.key === "Enter" && !event.isComposing;
}

/** Shows the characters that could hide or reorder text as escapes, so that the user reads what is really there. */

// These are invisible by themselves, but are part of an emoji or a word. The server has the same list, in
// agent/transcript/visible_text.py.
const HARMLESS_PATTERNS = [
  // A zero-width joiner between two emoji.
  /(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}])\ufe0f?\u200d(?=\p{Extended_Pictographic})/u,
  // The selector of text or emoji style, after an emoji or inside a keycap.
  /(?<=\p{Extended_Pictographic})(?:\ufe0e|\ufe0f)|(?<=[\d#*])\ufe0f(?=\u20e3)/u,
  // The tag characters of the flags of England, Scotland and Wales.
  /(?<=\u{1f3f4})\u{e0067}\u{e0062}[\u{e0061}-\u{e007a}]{3}\u{e007f}/u,
  // A joiner or non-joiner in the scripts that are spelt with them, unless ASCII follows.
  /(?<=[\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u1820-\u18aa])(?:\u200c|\u200d)(?![!-~])/u,
  // A variant of a Han or Mongolian letter, a newline, a tab, or an Arabic number sign.
  /(?<=\p{Script=Han}|[\u1820-\u18aa])\p{Variation_Selector}|[\n\t\u0600-\u0605\u06dd]/u,
];
const HARMLESS = HARMLESS_PATTERNS.map((pattern) => pattern.source).join("|");
// Control and format characters, line and paragraph separators, and all that Unicode says to draw as nothing.
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{DI}]/u.source;
const HARMLESS_OR_INVISIBLE = new RegExp(`(${HARMLESS})|${INVISIBLE}`, "gu");
// The bidirectional embeddings, overrides and isolates.
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

/** Replaces each character that hides or reorders text with an escape such as `\u{202e}`. */
export function escapeInvisible(text: string): string {
  return text.replace(HARMLESS_OR_INVISIBLE, (character, harmless) => harmless ?? toEscape(character));
}

/** Escapes only the characters that change the order in which text is read. */
export function escapeReordering(text: string): string {
  return text.replace(REORDERING, toEscape);
}

function toEscape(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

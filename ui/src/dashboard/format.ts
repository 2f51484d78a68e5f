/** Formats times, counts, money and ids for the pages. */

const SHORT_SESSION_ID_LENGTH = 8;

export function formatTime(isoTime: string): string {
  return new Date(isoTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/** Returns text such as "1 run" or "1,200 runs". */
export function formatCount(count: number, noun: string): string {
  const plural = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${plural}`;
}

/** An amount below ten cents gets four decimals. `isPartial` says that some steps had no known price. */
export function formatDollars(amount: number, { isPartial } = { isPartial: false }): string {
  const decimals = amount > 0 && amount < 0.1 ? 4 : 2;
  const text = `$${amount.toFixed(decimals)}`;
  return isPartial ? `${text} or more` : text;
}

export function shortSessionId(sessionId: string): string {
  return sessionId.slice(0, SHORT_SESSION_ID_LENGTH);
}

/** Recognises the slash commands that the chat must treat specially. The server runs all of them. */

/** Whether the text is `/undo`, `/redo` or `/rewind N`, after which the session must be loaded again. */
export function rewritesHistory(text: string): boolean {
  return /^\/(undo|redo|rewind\s+\d+)\b/i.test(text);
}

/** Whether the text is `/steer` or `/subagents cancel`, which the server runs at once, even during a turn. */
export function skipsQueue(text: string): boolean {
  return /^\/(steer|subagents\s+cancel)\s/i.test(text);
}

export function isSteering(text: string): boolean {
  return /^\/steer\s/i.test(text);
}

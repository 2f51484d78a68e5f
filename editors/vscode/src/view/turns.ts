/** Divides a conversation into turns, as the server does. */

import type { Item } from "../chat/messages";

export interface Turn {
  items: Item[];
  id?: string; // if it has ended, and did anything
}

export function turnsOf(items: Item[]): Turn[] {
  const turns: Turn[] = [];
  for (const item of items) {
    let turn = turns.at(-1);
    const isSteering = item.kind === "user" && /^\/steer\s/i.test(item.text);
    if (!turn || turn.id || (item.kind === "user" && !isSteering)) {
      turn = { items: [] };
      turns.push(turn);
    }
    turn.items.push(item);
    turn.id = item.turnId;
  }
  return turns;
}

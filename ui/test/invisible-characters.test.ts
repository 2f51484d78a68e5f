import assert from "node:assert/strict";
import { test } from "node:test";
import { escapeInvisible } from "../src/view/invisible-characters";

test("characters that hide or reorder text are spelt out", () => {
  assert.equal(escapeInvisible("a\u202e\u001b[2K\r\n\té"), "a\\u{202e}\\u{1b}[2K\\u{d}\n\té");
  assert.equal(escapeInvisible("a\u3164\u2028\ufe0f\u{e0100}"), "a\\u{3164}\\u{2028}\\u{fe0f}\\u{e0100}");
  assert.equal(escapeInvisible("\u2764\ufe0f\ufe0f"), "\u2764\ufe0f\\u{fe0f}");
});

test("an approval keeps the joiners that emoji and words are spelt with", () => {
  const ordinary = "👩\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 می\u200cخواهم 葛\u{e0100}";
  assert.equal(escapeInvisible(ordinary), ordinary);
  assert.equal(escapeInvisible("a\u200db 👩\u200d\u200d💻"), "a\\u{200d}b 👩\\u{200d}\\u{200d}💻");
});

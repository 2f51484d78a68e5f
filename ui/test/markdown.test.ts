import assert from "node:assert/strict";
import { test } from "node:test";
import { markdownToHtml } from "../src/view/markdown-to-html";

function linksIn(text: string) {
  const html = markdownToHtml(text).join("");
  return [...html.matchAll(/data-link="(.*?)"/g)].map((match) => match[1]);
}

test("no text becomes a tag, an image or a live address", () => {
  for (const text of [
    "<script>1</script><img src=x onerror=1>",
    "![a](https://example.com/a.png)",
    '[a](x"onclick="1) `a"onclick=".py`',
    '```"><img src=x>\n<b>\n```',
    "```html\n<img src=x>\n```",
  ]) {
    assert.doesNotMatch(markdownToHtml(text).join(""), /<(script|img|b)\b|href="[^#]|"onclick/, text);
  }
});

test("only files and web addresses are links", () => {
  assert.deepEqual(
    linksIn("[a](command:x) [b](javascript:go()) [c](vscode://x) main.py `os.path` `1.5`"),
    [],
  );
  assert.deepEqual(linksIn("`src/a.py:7` [b](<my é.ts#L2>) [c](a.py:3) https://example.com/a"), [
    "src/a.py:7",
    "my é.ts#L2",
    "a.py:3",
    "https://example.com/a",
  ]);
});

test("a reply cannot be made to read in another order", () => {
  for (const text of ["a\u202eb", "a&#x202e;b", "`a\u202eb`", "```sh\na\u202eb\n```", "[a\u202eb](x.py)"]) {
    assert.match(markdownToHtml(text).join(""), /a\\u\{202e\}b/, text);
  }
  assert.deepEqual(markdownToHtml("שלום\u200f 👩\u200d💻"), ["<p>שלום\u200f 👩\u200d💻</p>\n"]);
});

test("a text that is streamed comes out as it does whole", () => {
  const text = "[a][x]\n\n- one\n\n- [`b.py`, `c.py`](d.py)\n\n```py\nx\n\ny\n```\n\n[x]: a.py\n";
  const cache = new Map();
  for (let end = 0; end <= text.length; end++) {
    assert.deepEqual(markdownToHtml(text.slice(0, end), cache), markdownToHtml(text.slice(0, end)));
  }
  assert.deepEqual(linksIn(text), ["a.py", "d.py"]);
});

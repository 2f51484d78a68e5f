import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { joinDiffs, Transcript } from "../src/chat/transcript";
import { isSecretFile } from "../src/editor/secrets";
import { findProgram } from "../src/editor/server";
import { toHtml, visible } from "../src/view/markdown";
import { turnsOf } from "../src/view/turns";

const says = (text: string) =>
  ({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } }) as const;
const linksIn = (text: string) =>
  [
    ...toHtml(text)
      .join("")
      .matchAll(/data-link="(.*?)"/g),
  ].map((match) => match[1]);

test("a file of secrets is told by its name or its folder", () => {
  const secret = ["/a/.env", "/a/.env.local", "/a/prod.env", "/a/id_rsa", "/a/tls.key", "/a/.aws/config"];
  const ordinary = ["/a/.env.example", "/a/env.py", "/a/id_rsa.pub", "/a/cert.pem", "/a/.env/main.py"];
  assert.deepEqual([...secret, ...ordinary].filter(isSecretFile), secret);
});

test("no text becomes a tag, an image or a live address", () => {
  for (const text of [
    "<script>1</script><img src=x onerror=1>",
    "![a](https://example.com/a.png)",
    '[a](x"onclick="1) `a"onclick=".py`',
    '```"><img src=x>\n<b>\n```',
    "```html\n<img src=x>\n```",
  ]) {
    assert.doesNotMatch(toHtml(text).join(""), /<(script|img|b)\b|href="[^#]|"onclick/, text);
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
    assert.match(toHtml(text).join(""), /a\\u\{202e\}b/, text);
  }
  assert.deepEqual(toHtml("שלום\u200f 👩\u200d💻"), ["<p>שלום\u200f 👩\u200d💻</p>\n"]);
});

test("characters that hide or reorder text are spelt out", () => {
  assert.equal(visible("a\u202e\u001b[2K\r\n\té"), "a\\u{202e}\\u{1b}[2K\\u{d}\n\té");
  assert.equal(visible("a\u3164\u2028\ufe0f\u{e0100}"), "a\\u{3164}\\u{2028}\\u{fe0f}\\u{e0100}");
  assert.equal(visible("\u2764\ufe0f\ufe0f"), "\u2764\ufe0f\\u{fe0f}");
});

test("chunks join within their own session, and only what changed is sent again", () => {
  const transcript = new Transcript("s");
  transcript.take("s", { sessionUpdate: "subagent_update", sessionId: "c", title: "scout" });
  transcript.take("c", says("one "));
  transcript.take("s", says("mine"));
  transcript.takeChanged();
  transcript.take("c", says("two"));
  assert.deepEqual(transcript.takeChanged(), [{ kind: "answer", text: "one two", id: "1", within: "0" }]);
});

test("a review spans a file's first change to its last", () => {
  const edits = [
    { path: "/a", oldText: "1", newText: "2" },
    { path: "/a", oldText: "2", newText: "3" },
  ];
  assert.deepEqual(joinDiffs(edits), [{ path: "/a", oldText: "1", newText: "3" }]);
});

test("the program is found in the home, and never by a relative path", (context) => {
  const [home, cwd] = [mkdtempSync(join(tmpdir(), "talaria-")), process.cwd()];
  const program = join(home, ".local", "bin", "talaria");
  context.after(() => {
    process.chdir(cwd);
    rmSync(home, { recursive: true });
  });
  mkdirSync(join(program, ".."), { recursive: true });
  for (const path of [program, join(home, "talaria")]) writeFileSync(path, "", { mode: 0o755 });
  process.chdir(home);
  const found = ["", "~/.local/bin/talaria", "./talaria"].map((given) =>
    findProgram(given, { PATH: ".:" }, home),
  );
  assert.deepEqual(found, [program, program, undefined]);
});

test("a text that is streamed comes out as it does whole", () => {
  const [text, known] = [
    "[a][x]\n\n- one\n\n- [`b.py`, `c.py`](d.py)\n\n```py\nx\n\ny\n```\n\n[x]: a.py\n",
    new Map(),
  ];
  for (let end = 0; end <= text.length; end++) {
    assert.deepEqual(toHtml(text.slice(0, end), known), toHtml(text.slice(0, end)));
  }
  assert.deepEqual(linksIn(text), ["a.py", "d.py"]);
});

test("a turn has the id that the server gave it, and a prompt that never ran has none", () => {
  const transcript = new Transcript("s");
  const play = (text: string, turnId?: string) => {
    transcript.addPrompt([{ type: "text", text }]);
    transcript.add({ kind: "answer", text: "Done." });
    if (turnId)
      transcript.take("s", { sessionUpdate: "session_info_update", _meta: { talaria: { turnId } } });
  };
  play("Edit");
  play("/steer left", "first");
  play("/steer with no turn running", "second");
  play("Queued");
  const ids = turnsOf([...transcript.items.values()]).map((turn) => turn.id);
  assert.deepEqual(ids, ["first", "second", undefined]);
});

test("an approval keeps the joiners that emoji and words are spelt with", () => {
  const ordinary = "👩\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 می\u200cخواهم 葛\u{e0100}";
  assert.equal(visible(ordinary), ordinary);
  assert.equal(visible("a\u200db 👩\u200d\u200d💻"), "a\\u{200d}b 👩\\u{200d}\\u{200d}💻");
});

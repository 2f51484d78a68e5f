"""Inputs built to make a parser take more than linear time or memory. Each is a few megabytes at most."""

from tests.stress.parsers import chat_stream, edit, file_bytes, file_uri, front_matter, messages_stream, skill

MANY = 100_000


def _chat(deltas):
    chat_stream([*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"])


def _calls(pieces):
    _chat({"tool_calls": [piece]} for piece in pieces)


def _named(arguments, **piece):
    return {**piece, "function": {"name": "n", "arguments": arguments}}


def _blocks(starts, deltas=()):
    messages_stream(
        [
            *({"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(starts)),
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        ]
    )


def _lines(pattern, count=MANY, kinds=MANY):
    return "".join(pattern.format(number % kinds) for number in range(count))


def _loose(lines):
    edit(f"top\n{lines}", "top \n" + lines, "top\n" + lines.replace("1\n", "one\n"))


def _mixed(lines):
    edit(f"top\r\n{lines}", "top\n" + lines, "top\n" + lines.replace("1\n", "one\n"))


def _heads(parser, size):
    fronts = [
        "[",
        "{a: ",
        "- ",
        "? ",
        " ",
        "\n",
        "a",
        "a:",
        "1:",
        "9",
        "'",
        '"\\',
        "!a ",
        "&a ",
        "a: b\n",
        "#\n",
    ]
    for front in fronts:
        for start in ("", "description: ", "description: >\n ", 'description: "a"\n '):
            parser(f"---\n{start}{front * (size // len(front))}\n---\nBody".encode())
    for text in ("\n", " ", "-", "---\n", "--- \t", "a\n---\n"):
        parser((text * (size // len(text))).encode())


GIANTS = {
    "chat: many calls": lambda: _calls(_named("{}", index=n, id=str(n)) for n in range(MANY)),
    "chat: many calls of one index": lambda: _calls(_named("{}", index=0, id=str(n)) for n in range(MANY)),
    "chat: a name on every piece": lambda: _calls([_named('{"a": "'), *[_named("x" * 40 + "}")] * MANY]),
    "chat: deep arguments": lambda: _calls([_named('{"a":' * MANY + "}")]),
    "chat: long reasoning": lambda: _chat(
        [{"reasoning_details": [{"type": "reasoning.text", "text": "x" * 100}]}] * MANY
    ),
    "messages: many calls": lambda: _blocks(
        [{"type": "thinking", "signature": "s"}, *[{"type": "tool_use"}] * MANY]
    ),
    "messages: many pieces": lambda: _blocks(
        [{"type": "text"}], [{"type": "text_delta", "text": "x"}] * MANY
    ),
    "edit: a miss among like lines": lambda: edit("a\n" * 10**6, "a\n" * MANY + "b", ""),
    "edit: a miss in one long line": lambda: edit("a " * 10**6, "a " * MANY + "b", ""),
    "edit: a miss among long lines": lambda: edit(_lines("ab" * 150 + "{}\n", 5_000), "ba" * 150 + "x", ""),
    "edit: many long loose matches": lambda: edit("a\n" * 2 * MANY, "a \n" * MANY, "b"),
    "edit: many near loose matches": lambda: edit("a\n" * 2 * MANY, "a\n" * MANY + " a\n", "b"),
    "edit: a long loose match": lambda: _loose(_lines("{}\n", kinds=150)),
    "edit: mixed line endings": lambda: _mixed(_lines("{}\n", kinds=150)),
    "edit: replace all of millions": lambda: edit("a" * 8 * 10**6, "a", "b", True),
    "edit: replace all, into gigabytes": lambda: edit("a\n" * 50_000, "a", "b" * MANY, True),
    "edit: indented into gigabytes": lambda: edit(" " * MANY + "a\n", "a \n", "b\n" * MANY),
    "edit: replace all, mixed endings": lambda: edit(
        ("a\r\n" + "a\n" * 149 + "b") * 2_000, "a\n" * 150 + "b", "a\nc\n" * 75, True
    ),
    "edit: many placeholders": lambda: edit("", "x\n" + _lines("[cut: {}]\n"), _lines("[cut: {}]\n")),
    "edit: long comments": lambda: [
        edit("", "a", f"# {c * MANY}") for c in (" ", "(", "...", "[cut: ", "\n")
    ],
    "bytes: long escapes": lambda: [file_bytes(b * 10**6) for b in (b"\x1b]", b"\x1b[0", b"\r", b"\xe9")],
    "uri: escapes": lambda: file_uri("file:///" + "%41" * 10**7),
    "uri: separators": lambda: [file_uri("file://" + c * 10**7) for c in "/#[:9"],
    "front matter: repetition": lambda: _heads(front_matter, 20_000),
    "front matter: many keys": lambda: front_matter(f"---\n{_lines('k{}: v' + chr(10), 9_000)}---".encode()),
    "skill: repetition": lambda: _heads(skill, 250_000),
}

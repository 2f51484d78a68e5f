"""Inputs for each parser: valid ones with a few things wrong, and ones that Hypothesis makes up."""

import copy
import json
import random

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.rig.wire_formats import Chat, Gemini, Messages, Responses, Says
from tests.stress import parsers

_SAYS = Says("Two words.", "A thought.", [("read_file", {"path": "a"}), ("search", {"pattern": "}"})])
_RARE_DELTA = {
    "content": [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "So."}],
    "reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "index": 0, "format": "anthropic"}] * 2,
    "tool_calls": [{"id": "a", "function": {"name": "n", "arguments": {}}, "extra_content": {"a": "b"}}],
}
_WHOLE_MESSAGE = {
    "type": "message",
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 1, "output_tokens": 1},
    "content": [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "So."},
        {"type": "tool_use", "id": "a", "name": "n", "input": {}},
    ],
}
_CHATS = [list(Chat.events(_SAYS, {}, 100)), [{"choices": [{"delta": _RARE_DELTA}]}] * 2 + ["[DONE]"]]
_MESSAGES = [list(Messages.events(_SAYS, {"model": "m", "messages": []}, 100)), [_WHOLE_MESSAGE]]
_ENCRYPTING = {"model": "m", "include": ["reasoning.encrypted_content"]}
_RESPONSE_EVENTS = list(Responses.events(_SAYS, _ENCRYPTING, 100))
_RESPONSES = [_RESPONSE_EVENTS, [_RESPONSE_EVENTS[-1]["response"]]]
_GEMINIS = [list(Gemini.events(_SAYS, {}, 100))]
_DEEP = json.loads("[" * 400 + "]" * 400)
_VALUES = [None, True, -1, 0, 1, 2**70, 0.5, float("nan"), "", "{", "\ud800", "text", "thinking", "tool_use"]
_VALUES += [[], [None], [{}], {}, {"type": "text"}, _DEEP, "[" * 2_000 + "}"]
_KEYS = ["text", "thinking", "signature", "partial_json", "input", "error", "refusal", "cost", "message"]

_CODE = "def f(a):\n    if a:\n\t\treturn 1  \n\n    # ... rest of it\n    return 2\r\nf(1)\nf(1)"
_HEAD = "---\nname: a\ndescription: >\n  Two\n  lines\ntools: [a, 'b']\nuser-invocable: \"no\"\n---\n# Body\n"
_URIS = ["file:///a/b%20c.py#L1-L2", "FILE://localhost/C:/a?b#3:4", "file://[::1]/a#L1C2,5", "/a", "C:\\a"]
_SPACE = [" ", "    ", "\t", "\n", "\r\n", "\r", "\x0c", "\u2028", "\xa0", "\\n", "1\t", "é"]
_YAML = [*"-:[]{}\"'|>#?&*!%,\n\t\0\x85\ufeff", "---\n", ": ", "<<: ", "= ", "\\UFFFFFFFF", "\\ud800", "\\x"]
_YAML += [f"!!{tag} " for tag in ("int", "float", "set", "omap", "binary", "timestamp", "python/name:a")]
_YAML += ["2001-13-45", "0x" + "f" * 4_000, "\n? [a]\n: b\n", "\n? 0x" + "f" * 4_000 + "\n: b\n", "%YAML 9\n"]
_URI = [*"/\\#%?:[]@L-\0\n\u2100\u0663", "%00", "%ff", "%2F", "..", "9" * 5_000]
_CODECS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1251", "cp932", "latin-1"]
_DECLARED = ["", "hex", "idna", "punycode", "unicode_escape", "undefined", "iso2022_jp", "u7", "u16", "a.b"]


def _text(chance, text, pieces):
    for _ in range(chance.randrange(4)):
        start = chance.randint(0, len(text))
        end = start + chance.choice([0, 0, 1, 8])
        text = text[:start] + chance.choice([*pieces, "", text[start:end] * 3]) + text[end:]
    return text


def _containers(value):
    if isinstance(value, dict | list) and value is not _DEEP:
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _containers(inner)


def _events(chance, streams):
    events = json.loads(json.dumps(chance.choice(streams)))
    for _ in range(chance.randint(1, 3)):
        target, value = chance.choice(list(_containers(events))), chance.choice(_VALUES)
        value = value if value is _DEEP else copy.deepcopy(value)
        if isinstance(target, list) and target:
            at = chance.randrange(len(target))
            target[at : at + 1] = chance.choice([[], [value], [target[at], chance.choice(target)]])
        elif isinstance(target, dict):
            target[chance.choice([*target, *target, chance.choice(_KEYS)])] = value
    return events


def _edit(chance):
    raw = _text(chance, _CODE, _SPACE).replace("\n", chance.choice(["\n", "\n", "\r\n", "\r"]))
    lines = raw.splitlines(keepends=True) or [""]
    start = chance.randrange(len(lines))
    old = _text(chance, "".join(lines[start : start + chance.randint(1, 4)]), _SPACE)
    return raw, old, _text(chance, old, [*_SPACE, "new"]), chance.random() < 0.2


def _saved(chance, text):
    data = bytearray(text.encode(chance.choice(["utf-8"] * 8 + _CODECS), "replace"))
    if data and chance.random() < 0.2:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


def _source(chance):
    return _saved(
        chance, _text(chance, f"# coding: {chance.choice(_DECLARED)}\né \\d Привет", ["\x1b[", "+"])
    )


def _made_of(pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=25).map("".join)


def _json_lists(streams):
    known = st.sampled_from([event for stream in streams for event in stream])
    anything = st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*_KEYS, "type", "choices"]), inner),
        max_leaves=6,
    )
    return st.lists(known | known | anything, max_size=12)


_HEADS = _made_of(_YAML).map(lambda front: f"---\ndescription: {front}\n---\n".encode())

# For each parser: what makes its arguments by mutation, and a strategy for each of them.
INPUTS = {
    parsers.chat_stream: (lambda chance: [_events(chance, _CHATS)], [_json_lists(_CHATS)]),
    parsers.messages_stream: (lambda chance: [_events(chance, _MESSAGES)], [_json_lists(_MESSAGES)]),
    parsers.responses_stream: (lambda chance: [_events(chance, _RESPONSES)], [_json_lists(_RESPONSES)]),
    parsers.gemini_stream: (lambda chance: [_events(chance, _GEMINIS)], [_json_lists(_GEMINIS)]),
    parsers.edit: (_edit, [_made_of(_SPACE)] * 3 + [st.booleans()]),
    parsers.file_bytes: (lambda chance: [_source(chance)], [st.binary()]),
    parsers.file_uri: (
        lambda chance: [_text(chance, chance.choice(_URIS), _URI)],
        [_made_of(_URI).map("file:".__add__)],
    ),
    parsers.front_matter: (lambda chance: [_saved(chance, _text(chance, _HEAD, _YAML))], [_HEADS]),
    parsers.skill: (lambda chance: [_saved(chance, _text(chance, _HEAD, _YAML))], [_HEADS]),
}


def mutate(parser, seeds):
    for number in seeds:
        arguments = INPUTS[parser][0](random.Random(number))
        try:
            parser(*arguments)
        except Exception as error:
            error.add_note(f"mutant {number}: {arguments!r:.2000}")
            raise


def make_up(parser, examples, start=0):
    @seed(start)
    @settings(max_examples=examples, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.tuples(*INPUTS[parser][1]))
    def holds(arguments):
        parser(*arguments)

    holds()

"""Calls and thinking that are written as text, from the stream to the reply."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.models.interface import Delta
from agent.models.text_calls import markers
from agent.models.text_calls.markup_filter import MarkupFilter
from agent.transcript.messages import SIGNED_REASONING_KEY
from agent.transcript.reply_errors import unreadable_call_reason
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, ToolSpec

TOOLS = [
    ToolSpec(name=name, description="", parameters={"properties": {key: {} for key in keys}})
    for name, keys in [("read_file", ["path"]), ("write_file", ["path", "content"]), ("search", ["pattern"])]
]
READ = ("read_file", {"path": "a.py"})
ARGUMENTS = '{"path": "a.py"}'
JSON = f'{{"name": "read_file", "arguments": {ARGUMENTS}}}'
HERMES = f"<tool_call>\n{JSON}\n</tool_call>"
FUNCTION = "<function=read_file>\n<parameter=path>\na.py\n</parameter>\n</function>"
INVOKE = '<invoke name="read_file">\n<parameter name="path">a.py</parameter>\n</invoke>'
M3 = markers.MINIMAX_PREFIX


def dsml(block, space=""):
    tag = f"｜DSML｜{space}"
    parameter = f'<{tag}parameter name="path" string="true">a.py</{tag}parameter>'
    return f'<{tag}{block}>\n<{tag}invoke name="read_file">\n{parameter}\n</{tag}invoke>\n</{tag}{block}>'


def namespaced(prefix):
    return INVOKE.replace("<", f"<{prefix}:").replace(f"<{prefix}:/", f"</{prefix}:")


def plamo(name, inner):
    return f"<|plamo:begin_{name}:plamo|>{inner}<|plamo:end_{name}:plamo|>"


INKLING = f"read_file<|content_invoke_tool_json|>{JSON.replace('arguments', 'args')}<|end_message|>"
TAGGED = {
    "hermes": HERMES,
    "hermes, closed by a stop token": f"<tool_call>{JSON}",
    "hermes, with its stop token": f"{HERMES}<|endoftext|>",
    "hermes, closed by its opening tag": f"<tool_call>{JSON}<tool_call>",
    "hermes, arguments first": f'<tool_call>{{"arguments": {ARGUMENTS}, "name": "read_file"}}</tool_call>',
    "hermes, flat": '<tool_call>{"name": "read_file", "path": "a.py"}</tool_call>',
    "hermes, in the tags of the list of tools": f"<tools>\n{JSON}\n</tools>",
    "hermes, single quotes": HERMES.replace('"', "'"),
    "hermes, trailing comma": HERMES.replace('"a.py"', '"a.py",'),
    "hermes, a brace too many": f"<tool_call>{JSON}}}</tool_call>",
    "hermes, fenced within": f"<tool_call>\n```json\n{JSON}\n```\n</tool_call>",
    "qwen3-coder": f"<tool_call>\n{FUNCTION}\n</tool_call>",
    "qwen3-coder, no opening tag": f"{FUNCTION}\n</tool_call>",
    "qwen3-coder, value not closed": FUNCTION.replace("</parameter>\n", ""),
    "seed": f"<seed:tool_call>\n{FUNCTION}\n</seed:tool_call>",
    "harmony": (
        f"<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{ARGUMENTS}<|call|>"
    ),
    "harmony, recipient first": (
        f"<|start|>assistant to=functions.read_file<|channel|>commentary json<|message|>{ARGUMENTS}"
    ),
    "muse": (
        "<|start|>assistant to=read_file<|message|>"
        f"<atem:function_calls>\n{namespaced('atem')}\n</atem:function_calls><|eot|>"
    ),
    "mistral nemo": f'[TOOL_CALLS][{{"name": "read_file", "arguments": {ARGUMENTS}, "id": "abcdefghi"}}]',
    "mistral small": f"[TOOL_CALLS]read_file[CALL_ID]abcdefghi[ARGS]{ARGUMENTS}",
    "devstral": f"[TOOL_CALLS]read_file[ARGS]{ARGUMENTS}",
    "mistral, no separator": f"[TOOL_CALLS]read_file{ARGUMENTS}",
    "llama 3": f'<|python_tag|>{{"name": "read_file", "parameters": {ARGUMENTS}}}<|eom_id|>',
    "llama 3, function": f"<function=read_file>{ARGUMENTS}</function>",
    "llama 4": '<|python_start|>[read_file(path="a.py")]<|python_end|>',
    "deepseek r1": (
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>read_file\n"
        f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek v3.1": (
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>read_file<｜tool▁sep｜>{ARGUMENTS}"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek v3.2": dsml("function_calls"),
    "deepseek v4": dsml("tool_calls"),
    "deepseek v4.1": dsml("calls", " "),
    "step 3": (
        f"<｜tool_calls_begin｜><｜tool_call_begin｜>function<｜tool_sep｜>{namespaced('steptml')}"
        "<｜tool_call_end｜><｜tool_calls_end｜>"
    ),
    "kimi k2": (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.read_file:0"
        f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "kimi k3": (
        '<|open|>tools<|sep|><|open|>call tool="read_file" index="1"<|sep|>'
        '<|open|>argument key="path" type="string"<|sep|>a.py<|close|>argument<|sep|>'
        "<|close|>call<|sep|><|close|>tools<|sep|>"
    ),
    "glm 4.5": "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n</tool_call>",
    "glm 4.7": "<tool_call>read_file<arg_key>path</arg_key><arg_value>a.py</arg_value></tool_call>",
    "hunyuan": f"<tool_calls>[{JSON}]</tool_calls>",
    "hunyuan 3": (
        "<tool_calls>\n<tool_call>read_file<tool_sep>\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n"
        "</tool_call>\n</tool_calls>"
    ),
    "minimax m2": f"<minimax:tool_call>\n{INVOKE}\n</minimax:tool_call>",
    "minimax m3": (
        f'{M3}<tool_call>\n{M3}<invoke name="read_file">'
        f"{M3}<path>a.py{M3}</path>{M3}</invoke>\n{M3}</tool_call>"
    ),
    "granite 3": f"<|tool_call|>[{JSON}]",
    "granite 20b": f"<function_call> {JSON}",
    "gemma 4": '<|tool_call>call:read_file{path:<|"|>a.py<|"|>}<tool_call|>',
    "functiongemma": "<start_function_call>call:read_file{path:<escape>a.py<escape>}<end_function_call>",
    "command r": (
        f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "read_file", "parameters": {ARGUMENTS}}}]'
        "<|END_ACTION|>"
    ),
    "lfm2": "<|tool_call_start|>[read_file(path='a.py')]<|tool_call_end|>",
    "olmo 3": '<function_calls>read_file(path="a.py")</function_calls>',
    "nemotron": f"<TOOLCALL>[{JSON}]</TOOLCALL>",
    "apertus": f'<|tools_prefix|>[{{"read_file": {ARGUMENTS}}}]<|tools_suffix|>',
    "internlm": f"<|action_start|><|plugin|>\n{JSON}<|action_end|>",
    "hunyuan 3, suffixed": (
        "<tool_calls>\n<tool_call>read_file<tool_sep>\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n"
        "</tool_call>\n</tool_calls>"
    ).replace(">", ":opensource>"),
    "gigachat 3": f"<|message_sep|>\n\nfunction call<|role_sep|>\n{JSON}",
    "gigachat 3.1": f"<|function_call|>{JSON}",
    "gigachat 3.5": dsml("tool_calls").replace("DSML", "GCML"),
    "solar open": (
        f"<|tool_calls|><|tool_call:begin|>a1<|tool_call:name|>read_file<|tool_call:args|>{ARGUMENTS}"
        "<|tool_call:end|><|calls|>"
    ),
    "plamo 3": plamo(
        "tool_requests",
        plamo(
            "tool_request",
            plamo("tool_name", "read_file")
            + plamo("tool_arguments", f"<|plamo:constrain|>json<|plamo:msg|>{ARGUMENTS}"),
        ),
    ),
    "longcat": f"<longcat_tool_call>{JSON}</longcat_tool_call>",
}
BARE = {
    "json": JSON,
    "json with a type": f'{{"type": "function", "name": "read_file", "parameters": {ARGUMENTS}}}',
    "json, indented": json.dumps([json.loads(JSON)], indent=2),
    "pythonic": '[read_file(path="a.py")]',
    "qwen2.5-coder": f"<tools>\n{JSON}\n</tools>",
    "invoke": INVOKE,
    "minicpm": '<function name="read_file"><param name="path"><![CDATA[a.py]]></param></function>',
}
FIRST_ONLY = {
    "inkling": f"<|message_model|>{INKLING}<|content_model_end_sampling|>",
    "inkling, begun by the template": INKLING,
    "gigachat 3, no separators": f"function call{JSON}",
    "phi-4 mini": f"functools[{JSON}]",
    "functionary": f">>>read_file\n{ARGUMENTS}",
    "functionary, begun by the template": f"read_file\n{ARGUMENTS}",
    "harmony, no special tokens": f"commentary to=functions.read_file json{ARGUMENTS}",
    "harmony, no special tokens, recipient first": f" to=functions.read_filecommentary json{ARGUMENTS}",
    "harmony, begun by the template": f" to=functions.read_file<|channel|>commentary<|message|>{ARGUMENTS}",
}
FORMATS = TAGGED | BARE | FIRST_ONLY

PROSE = [
    "Add this:\n<tools>\n  <tool>lint</tool>\n</tools>",
    f"Like this:\n```xml\n{HERMES}\n```\nThat is all.",
    f"Like this: ```\n{HERMES}\n```",
    f"~~~\n{HERMES}\n~~~",
    f"````md\n```\n{HERMES}\n```\n{FUNCTION}\n````",
    f"1. Write:\n   ```\n   {JSON}\n   ```",
    f"So.\n\n    <tool_call>{JSON}</tool_call>",
    f"The file says:\n> <tool_call>{JSON}</tool_call>",
    f"`<tool_call>{JSON}</tool_call>`",
    f"It is ``<tool_call>\n{FUNCTION}\n</tool_call>``",
    f"Qwen writes <tool_call>{JSON}</tool_call> for a call.",
    f"Qwen writes <tool_call>{JSON}</tool_call>.",
    'It has the form <tool_call>{"name": ..., "arguments": ...}</tool_call>, as you see.',
    f"Mistral writes [TOOL_CALLS][{JSON}] for that.",
    "Calls stand between <tool_call> and </tool_call>, and thinking between <think> and </think>.",
    "It uses <function=name><parameter=key> tags.\nThat is all.",
    "<tool_call> is the tag that opens one.",
    "The tag is <tool_call>",
    "Harmony has <|channel|>analysis<|message|> and <|end|>.",
    "Wrap it as <think>so</think>, then answer.",
    "```\n<think>\nso\n</think>\n```",
    '{"name": "my-package", "version": "1"}',
    '{"name": "search", "version": "1"}',
    f"{JSON}\n\nThat is how a call looks.",
    "[search(1)](https://example.com) is a link, and a[0] < b[1].",
    '<function name="main">\n</function>',
    "  to=be, or not <",
    f"```\n    ```\n{HERMES}\n```",
    f"```\n> ```\n{HERMES}\n```",
    "The tags:\n\n</think> closes it.",
    "function call overhead is low, and search is fast.",
    "<tools>\n  <tool>search</tool>\n</tools>",
    f"```markdown\nRun:\n```sh\nls\n```\n{HERMES}\n```",
    f"<pre>\n{HERMES}\n</pre>",
    f"<code>{FUNCTION}</code>",
    f"So. <tool_call>{JSON}</tool_call> is how Qwen writes a call.",
    f"{HERMES} would read the file.",
    "The tags:\n- <tool_call>\n- <b>\nThat is all.",
    "<tool_call> - opens a call",
    "analysisResult is null, so assistantcommentary is empty.",
    f"analysis of `assistantcommentary to=functions.read_file json{ARGUMENTS}` shows a call.",
    "all\nclean\ntest",
    f"read_file\n{ARGUMENTS}\nThat is the name, and those are its arguments.",
    f"all\n```\n>>>read_file\n{ARGUMENTS}\n```",
    ">>> search\n{}",
]

MALFORMED = [
    '<tool_call>{"name": "read_file", "arguments": {"path": "a.py"}</tool_call>',
    '<tool_call>{"name": "read_file", "arguments": {"path": "a.',
    '<tool_call>{"name": "read_file", "arguments": {"path": a.py}}</tool_call>',
    '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}, "limit": 5}</tool_call>',
    '<tool_call>{"name": "read_file", "arguments": {"path": "a"}, "limit": 5}</tool_call>',
    '<tool_call>{"arguments": {"path": "a.py"}}</tool_call>',
    "<tool_call>\nread the file, please\n</tool_call>",
    "<tool_call>read_file path=a.py</tool_call>",
    "<tool_call>",
    "<function=write_file>\n<parameter=path>\na.py\n</parameter>\n<parameter=content>\nhalf",
    "<function=write_file>\n<parameter=path>\na.py\n</parameter>\n",
    "<function=read_file><parameter=path>a</parameter><parameter=path>b</parameter></function>",
    "<|tool_call_start|>[read_file(path=open('a').read())]<|tool_call_end|>",
    "<|python_tag|>import os",
    "<|channel|>commentary to=functions.read_file",
    '{"name": "read_file", "parameters": {"path": ',
    f'{HERMES}\n<tool_call>{{"name": "sea',
    "<tool_call>" + "[" * 2_000 + "]" * 2_000,
]

THOUGHTS = [
    *(f"{opener}\nHm <b>.{closer}\n\nYes." for opener, closer in markers.THOUGHT_TAGS.items()),
    "<|channel|>analysis<|message|>Hm <b>.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>",
    "analysisHm <b>.assistantfinalYes.",
    "<|START_THINKING|>Hm <b>.<|END_THINKING|><|START_RESPONSE|>Yes.<|END_RESPONSE|>",
    "<|think|>Hm <b>.<|end|><|begin|>assistant<|content|>Yes.<|end|>",
    " to=self<|message|>Hm <b>.<|eom|><|start|>assistant to=user<|message|>Yes.<|eot|>",
]


class Read:
    """What becomes of a reply that streams as `pieces`. A string streams character by character."""

    def __init__(self, pieces, tools=TOOLS, **fields):
        markup = MarkupFilter(tools)
        deltas = [delta for piece in pieces for delta in markup.feed(Delta(piece))]
        self.shown_early = "".join(delta.text for delta in deltas)
        rest, self.reply = markup.finish(Reply(model="m", text="".join(pieces), **fields))

        self.shown = "".join(delta.text for delta in deltas + rest)
        self.thought = "".join(delta.thought for delta in deltas + rest)
        self.calls = [(call.name, json.loads(call.arguments)) for call in self.reply.calls]
        self.fault = unreadable_call_reason(self.reply)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_becomes_a_call_and_shows_nothing(name):
    read = Read(FORMATS[name])
    assert (read.calls, read.shown, read.reply.text, read.fault) == ([READ], "", "", "")


@pytest.mark.parametrize(
    "before", ["Let me look.", "Let me look: ", "I will read it\n\n", "A ` and\n```\nx\n```\n"]
)
def test_words_before_a_call_are_the_answer(before):
    for name, markup in TAGGED.items():
        read = Read(f"<think>So.</think>\n{before}{markup}")
        assert (name, read.calls, read.shown, read.reply.text) == (name, [READ], before, before)


@pytest.mark.parametrize("markup", BARE.values(), ids=BARE)
def test_a_call_with_no_tags_may_end_a_reply(markup):
    read = Read(f"Let me look.\n{markup}\n")
    assert (read.calls, read.shown) == ([READ], "Let me look.\n")


@pytest.mark.parametrize(
    "markup",
    [
        f"{HERMES}\n{HERMES}",
        f"<tool_call>{JSON}\n{JSON}</tool_call>",
        f"<tool_call>{FUNCTION}{FUNCTION}</tool_call>",
        f"{JSON}; {JSON}",
        '[read_file(path="a.py"), read_file(path="a.py")]',
        '<function_calls>read_file(path="a.py")\nread_file(path="a.py")</function_calls>',
        TAGGED["devstral"] * 2,
        FIRST_ONLY["functionary"] * 2,
        TAGGED["gemma 4"] * 2,
        BARE["qwen2.5-coder"] * 2,
        f"{INKLING}<|message_model|>{INKLING}",
        TAGGED["harmony"] + TAGGED["harmony, recipient first"],
    ],
)
def test_a_reply_may_make_several_calls(markup):
    read = Read(markup)
    assert (read.calls, read.shown) == ([READ, READ], "")


@pytest.mark.parametrize(
    ("text", "answer", "thought"),
    [
        (f"analysisHm.assistantcommentary to=functions.read_file json{ARGUMENTS}", "", "Hm."),
        (f"analysisHm.assistantanalysis to=functions.read_file code{ARGUMENTS}assistantfinalOK.", "", "Hm."),
        (f"commentaryI look.assistant to=functions.read_filecommentary json{ARGUMENTS}", "I look.", ""),
        (f"all\nI look.\n>>>read_file\n{ARGUMENTS}", "I look.\n", ""),
        (f">>>all\nI look>>>read_file\n{ARGUMENTS}", "I look", ""),
        (f"```md\n```sh\nls\n```\n```\n{HERMES}", "```md\n```sh\nls\n```\n```\n", ""),
    ],
)
def test_a_call_may_follow_words_that_no_tag_sets_apart(text, answer, thought):
    read = Read(text)
    assert (read.calls, read.shown, read.thought) == ([READ], answer, thought)


def test_a_word_between_two_calls_makes_neither_an_example():
    assert Read(f"{HERMES} and {HERMES}").calls == [READ, READ]


def test_a_call_with_no_tags_may_name_its_tool_as_openai_does():
    read = Read(JSON.replace("read_file", "functions.read_file"))
    assert (read.calls, read.shown) == ([("functions.read_file", {"path": "a.py"})], "")


def test_words_between_and_after_calls_are_kept_but_an_invented_result_is_not():
    read = Read(f"One.\n{HERMES}\nTwo.\n{FUNCTION}\n<tool_response>x = 1</tool_response>\nFixed.{HERMES}")
    assert (read.calls, read.shown) == ([READ, READ], "One.\n\nTwo.\n")


@pytest.mark.parametrize("text", PROSE)
def test_a_quoted_or_mentioned_call_is_only_text(text):
    read = Read(text)
    assert (read.calls, read.shown, read.thought, read.reply) == ([], text, "", Reply(model="m", text=text))


def test_a_mention_does_not_hide_a_later_call():
    for text in PROSE[:16]:
        assert (text, Read(f"{text}\n\n{HERMES}").calls) == (text, [READ])


@pytest.mark.parametrize("markup", MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_call_is_neither_run_nor_shown(markup):
    read = Read(f"Let me look.\n{markup}")
    assert (read.calls, read.shown, read.reply.text) == ([], "Let me look.\n", "Let me look.\n")
    assert read.fault


@pytest.mark.parametrize("name", ["hermes", "qwen3-coder", "harmony", "deepseek v3.1", "devstral"])
def test_a_reply_cut_anywhere_in_a_call_runs_and_shows_none_of_it(name):
    for length in range(2, len(TAGGED[name]) + 1):
        read = Read(["So.\n", TAGGED[name][:length]], finish="length")
        assert (length, read.calls, read.shown, read.fault) == (length, [], "So.\n", "")


CONTENTS = [
    "  indented\n\n",
    "```py\nx = {1: '}'}\n```",
    "</tool_call>",
    "a </parameter> b </arg_value> c",
    "a <parameter=key> b",
    "x\n</parameter>\n</function>\n</tool_call>\nmore",
    "<function=write_file>\n<parameter=path>\nb\n</parameter>\n<parameter=content>\nc\n</parameter>\n</function>",
    f"{HERMES}\n{INVOKE}\n<think>so</think>",
    '{"a": 1}',
]


@pytest.mark.parametrize("content", CONTENTS)
def test_a_value_may_hold_closing_tags_fences_and_whole_calls(content):
    arguments = {"content": content, "path": "a"}
    for markup in [
        f"<tool_call>{json.dumps({'name': 'write_file', 'arguments': arguments})}</tool_call>",
        f"<function=write_file>\n<parameter=content>\n{content}\n</parameter>\n<parameter=path>\na\n"
        "</parameter>\n</function>",
        f"<tool_call><function=write_file><parameter=path>a</parameter><parameter=content>\n{content}\n"
        "</parameter></function></tool_call>",
        f"<tool_call>write_file<arg_key>content</arg_key><arg_value>{content}</arg_value>"
        "<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
        f"[write_file(content={content!r}, path='a')]",
        f'<|tool_call>call:write_file{{content:<|"|>{content}<|"|>,path:<|"|>a<|"|>}}<tool_call|>',
    ]:
        read = Read(markup)
        assert (markup, read.calls, read.shown) == (markup, [("write_file", arguments)], "")


@pytest.mark.parametrize(
    "markup",
    [
        '<|tool_call>call:f{on:true,edits:[{old:<|"|>a: b<|"|>}]}<tool_call|>',
        "<function_calls>f(on=true, edits=[{'old': 'a: b'}])</function_calls>",
        '<function_calls><invoke name="f"><parameter name="on" string="false">true</parameter>'
        '<parameter name="edits" string="false">[{"old": "a: b"}]</parameter></invoke></function_calls>',
    ],
)
def test_values_keep_the_types_that_their_format_gives_them(markup):
    assert Read(markup).calls == [("f", {"on": True, "edits": [{"old": "a: b"}]})]


def test_nested_tags_become_lists_and_objects():
    tags = (
        '<tool_call> <invoke name="f"> <edits> <item> <old>a </old> </item> </edits> </invoke> </tool_call>'
    )
    markup = M3 + tags.replace(" <", f"{M3}<")
    assert Read(markup).calls == [("f", {"edits": [{"old": "a"}]})]


@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "none"])
def test_thinking_is_shown_and_stored_as_thought(tools):
    for text in THOUGHTS:
        read = Read(text, tools)
        assert (text, read.thought, read.shown) == (text, "Hm <b>.", "Yes.")
        assert (read.reply.thought, read.reply.text) == ("Hm <b>.", "Yes.")


def test_thinking_may_quote_its_closing_tag():
    read = Read("<think>It is `</think>`, not `a`</think>Yes.")
    assert (read.thought, read.shown) == ("It is `</think>`, not `a`", "Yes.")


def test_thinking_that_the_template_opened_is_stored_as_thought_and_its_calls_are_not_run():
    read = Read(f"Maybe.\n{HERMES}\nNo.\n</think>\n\nYes.")
    assert (read.calls, read.reply.thought, read.reply.text) == ([], "Maybe.\n\nNo.\n", "Yes.")
    assert "think>" not in read.shown


def test_a_call_within_thinking_runs_only_if_it_ends_thinking_that_was_never_closed():
    assert Read(f"<think>Maybe.\n{HERMES}</think>No need.").calls == []
    assert Read(f"<think>Maybe.\n{HERMES}\nOr not.").calls == []
    assert Read(f"<think>Maybe.\n{HERMES}</think>").fault == "it is inside your thinking"
    assert Read(f"<think>Maybe.\n{TAGGED['olmo 3'].replace('a.py', 'b')}\nNo.\n{HERMES}").calls == [READ]
    assert Read("", thought=f"So.\n{HERMES}").calls == [READ]


@pytest.mark.parametrize(
    "text", [HERMES, JSON, TAGGED["harmony"], '{"answer": "So.<think>a</think> <|end|>"}', "So.\n<think>\na"]
)
def test_with_no_tools_only_the_thinking_before_the_text_is_taken_out(text):
    read = Read(f"<think>Hm.</think>\n{text}", tools=[])
    assert (read.calls, read.thought, read.shown, read.reply.text) == ([], "Hm.", text, text)


def test_a_call_that_the_server_also_parsed_is_made_once():
    native = ToolCall(id="1", name="read_file", arguments='{"limit":5,"path":"a.py"}')
    same = FUNCTION.replace("</function>", "<parameter=limit>\n5\n</parameter></function>")

    assert Read(same, calls=(native,)).reply.calls == (native,)
    assert Read(same + HERMES, calls=(native,)).calls[1:] == [READ]
    assert Read("<tool_call>\n", calls=(native,)).reply == Reply(model="m", calls=(native,))


def test_signed_thinking_is_kept_and_the_text_stored_beside_it_loses_its_markup():
    signed = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
    extra = {SIGNED_REASONING_KEY: {"content": [signed, {"type": "text", "text": f"So.{HERMES}"}]}}

    reply = Read(f"So.{HERMES}", thought="Hm.", extra=extra).reply

    assert (reply.thought, reply.extra) == (
        "Hm.",
        {SIGNED_REASONING_KEY: {"content": [signed, {"type": "text", "text": "So."}]}},
    )


@pytest.mark.parametrize(
    "text",
    ["Plain words", "a < b, x[0] and <div>", '{"answer": 1', "[1] A note", "The <tool_call> tag is", "to be"],
)
def test_ordinary_text_is_shown_before_the_reply_ends(text):
    assert Read(text).shown_early == text


def test_a_reply_that_was_not_streamed_is_read_too():
    _, reply = MarkupFilter(TOOLS).finish(Reply(model="m", text=f"So.{HERMES}"))
    assert (reply.text, len(reply.calls)) == ("So.", 1)


FRAGMENTS = st.sampled_from(
    [
        *FORMATS.values(),
        *PROSE,
        *MALFORMED[:-1],
        *THOUGHTS,
        *(
            "Words.",
            "and ",
            "\n",
            "\n\n",
            " ",
            "`",
            "```",
            "\n```\n",
            "> ",
            "<",
            "[",
            "{",
            "<think>",
            "</think>",
        ),
    ]
)


@settings(max_examples=300)
@given(st.lists(FRAGMENTS, max_size=5), st.integers(0, 40), st.randoms(use_true_random=False), st.booleans())
def test_the_result_does_not_depend_on_how_the_stream_is_cut(fragments, dropped, random, has_tools):
    text = "".join(fragments)
    text = text[: len(text) - dropped]
    tools = TOOLS if has_tools else []
    cuts = sorted(random.choices(range(len(text) + 1), k=6))
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    whole = Read([text], tools)

    for read in (Read(pieces, tools), Read(text, tools)):
        assert (read.shown, read.thought, read.reply) == (whole.shown, whole.thought, whole.reply)
    if "</think>" not in text:  # which may turn what was shown into thinking
        assert (whole.reply.text, whole.reply.thought) == (whole.shown, whole.thought)

"""The tags with which open models mark calls and thinking. A new model's tags usually need only a row."""

import re
from collections.abc import Iterable


def any_of(literals: Iterable[str]) -> str:
    """A pattern that matches the longest of `literals`."""
    return "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))


def _xml_tag_pairs(*names: str) -> dict[str, str]:
    """Map `<name>` to `</name>`, for each name."""
    return {f"<{name}>": f"</{name}>" for name in names}


def _plamo_tag_pair(name: str) -> dict[str, str]:
    return {f"<|plamo:begin_{name}:plamo|>": f"<|plamo:end_{name}:plamo|>"}


def _hunyuan_tag_pairs(name: str) -> dict[str, str]:
    """The tag pairs for `name` from Hunyuan 3 on. They have a suffix that depends on the release."""
    return _xml_tag_pairs(f"{name}:opensource", f"{name}:6124c78e")


BAR = "\N{FULLWIDTH VERTICAL LINE}"  # DeepSeek and Step write their tokens with it
MINIMAX_PREFIX = "]<]minimax[>["  # MiniMax M3 writes it before each tag
INKLING_CALL_TAG = "<|content_invoke_tool_json|>"  # The tool's name stands before it.

# Each tag that opens one or more calls, and the tag that closes them.
CALL_TAGS = {
    **_xml_tag_pairs(
        "tool_call",  # Hermes, Qwen, GLM, Granite 4, SmolLM3 and many more
        "tools",  # small models copy this from the prompt's list of tools
        "tool_calls",  # Hunyuan, Jamba, Apriel, MiniMax M1
        "function_call",  # Granite 20B
        "function_calls",  # Olmo 3
        "TOOLCALL",  # Nemotron
        "seed:tool_call",
        "minimax:tool_call",
        "longcat_tool_call",
        "zyphra_tool_call",
        "dots_function_call",
        "atem:function_calls",  # Muse
        "ifm|tool_calls",  # K2 Horizon
        "ifm|tool_call",
        f"{BAR}DSML{BAR}function_calls",  # DeepSeek V3.2
        f"{BAR}DSML{BAR}tool_calls",  # DeepSeek V4
        f"{BAR}DSML{BAR} calls",  # DeepSeek V4.1
        f"{BAR}GCML{BAR}tool_calls",  # GigaChat 3.5
    ),
    **_hunyuan_tag_pairs("tool_calls"),
    **_hunyuan_tag_pairs("tool_call"),
    **_plamo_tag_pair("tool_requests"),
    **_plamo_tag_pair("tool_request"),
    f"<{BAR}tool▁calls▁begin{BAR}>": f"<{BAR}tool▁calls▁end{BAR}>",  # DeepSeek R1, V3 and V3.1
    f"<{BAR}tool▁call▁begin{BAR}>": f"<{BAR}tool▁call▁end{BAR}>",
    f"<{BAR}tool_calls_begin{BAR}>": f"<{BAR}tool_calls_end{BAR}>",  # Step 3
    f"<{BAR}tool_call_begin{BAR}>": f"<{BAR}tool_call_end{BAR}>",
    f"{MINIMAX_PREFIX}<tool_call>": f"{MINIMAX_PREFIX}</tool_call>",
    "<|tool_calls_section_begin|>": "<|tool_calls_section_end|>",  # Kimi K2
    "<|tool_call_begin|>": "<|tool_call_end|>",
    "<|open|>tools<|sep|>": "<|close|>tools<|sep|>",  # Kimi K3
    "[TOOL_CALLS]": "</s>",  # Mistral
    "<|python_tag|>": "<|eom_id|>",  # Llama 3
    "<|python_start|>": "<|python_end|>",  # Llama 4
    "<|tool_call|>": "<|/tool_call|>",  # Granite 3, Phi-4 mini
    "<|tool_call>": "<tool_call|>",  # Gemma 4
    "<start_function_call>": "<end_function_call>",  # FunctionGemma
    "<|tool_call_start|>": "<|tool_call_end|>",  # LFM2
    "<|START_ACTION|>": "<|END_ACTION|>",  # Command R and A
    "<|tools_prefix|>": "<|tools_suffix|>",  # Apertus
    "<|action_start|><|plugin|>": "<|action_end|>",  # InternLM
    "<|function_call|>": "</s>",  # GigaChat 3.1
    "<|message_sep|>\n\nfunction call<|role_sep|>": "</s>",  # GigaChat 3
    "<|tool_calls|>": "<|calls|>",  # Solar Open
    "<|tool_call:begin|>": "<|tool_call:end|>",
    INKLING_CALL_TAG: "<|end_message|>",
}
FUNCTION_TAG = "<function="  # Qwen3-Coder and Llama write it with no tag around it too
# Firefunction, Phi-4 mini, GigaChat 3 and Qwen2.5-Coder write these before JSON. They occur in prose too.
JSON_PREFIXES = ("functools", "function call", "function call<|role_sep|>", "<tools>")

# Each tag that opens thinking, and the tag that closes it.
THOUGHT_TAGS = {
    **_xml_tag_pairs("think", "thinking", "thought", "seed:think", "mm:think", "ifm|think"),
    **_hunyuan_tag_pairs("think"),
    **_plamo_tag_pair("think"),
    "<|think|>": "<|end|>",  # Solar Open
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi VL
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",  # Kimi K3
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command R and A
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|content_thinking|>": "<|end_message|>",  # Inkling
}

# In harmony, which gpt-oss and Muse write, a header says whether a message is thinking, a call or the answer.
HEADER_STARTS = ("<|start|>", "<|channel|>")
# A whole header, such as `<|start|>assistant<|channel|>commentary to=functions.read_file<|message|>`.
HEADER = re.compile(r"(?:<\|(?:start|channel|constrain)\|>|[\w .:=/-]){1,200}?<\|message\|>")
# The tool that a header addresses.
RECIPIENT = re.compile(r"\bto=(?!self\b|user\b)([\w.-]+)")
# The start of a header that addresses a tool, such as `<|channel|>commentary to=`.
CALL_HEADER_START = re.compile(r"(?:<\|\w+\|>\w* ?){1,2}to=(?!self\b|user\b)")
MESSAGE_ENDS = ("<|end|>", "<|return|>", "<|call|>", "<|eom|>", "<|eot|>")

# These only frame an answer.
ANSWER_TAGS = (
    *MESSAGE_ENDS,
    "<|START_RESPONSE|>",
    "<|END_RESPONSE|>",
    "<|START_TEXT|>",
    "<|END_TEXT|>",
    "<|open|>response<|sep|>",
    "<|close|>response<|sep|>",
    "<|close|>message<|sep|>",
    "<|message_model|>",
    "<|content_text|>",
    "<|end_message|>",
    "<|content_model_end_sampling|>",
    "<|begin|>assistant",
    "<|content|>",
)

# Every tag that may follow the end of a call.
CALL_CLOSERS = frozenset(
    {
        *CALL_TAGS.values(),
        *MESSAGE_ENDS,
        *_plamo_tag_pair("tool_arguments").values(),
        "<|eot_id|>",
        "<|im_end|>",
        "<|endoftext|>",
    }
)

# A model that is not stopped after its call goes on to invent the result.
RESULT_TAGS = (
    "<tool_response>",
    "<tool_result>",
    "<function_results>",
    "<|tool_response>",
    "<|observation|>",
    "<|start|>functions.",
    "<start_function_response>",
    "[TOOL_RESULTS]",
    f"<{BAR}tool▁outputs▁begin{BAR}>",
)

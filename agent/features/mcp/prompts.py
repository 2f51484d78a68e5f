"""Offers an MCP server's prompts as slash commands, such as /SERVER:PROMPT."""

import re

from agent.base.errors import BadRequestError
from agent.base.markdown import escape_around_code, inline_code
from agent.runtime.slash_command import Command, Expansion
from tools.base.errors import ToolError
from tools.mcp.capabilities import OfferedPrompt
from tools.mcp.names import MAX_NAME_CHARS, legal_names
from tools.mcp.server import ManagedServer
from tools.mcp.text import clip_to_line

# One argument: an optional `name=`, and then a value that is in quotes or has no spaces.
_ARGUMENT = re.compile(
    r"""
    (?: (?P<name>[\w.-]+) = )?
    (?: "(?P<double_quoted>[^"]*)" (?!\S)
      | '(?P<single_quoted>[^']*)' (?!\S)
      | (?P<bare>\S+)
    )
    """,
    re.VERBOSE,
)
_MAX_PROMPT_CHARS = 200_000
_MAX_HINT_BYTES = 200


def make_prompt_commands(server: ManagedServer) -> list[Command]:
    prompts = {prompt.name: prompt for prompt in server.offer.prompts}
    names = legal_names(prompts, MAX_NAME_CHARS)
    return [_make_command(server, f"{server.name}:{names[name]}", prompt) for name, prompt in prompts.items()]


def _make_command(server: ManagedServer, command_name: str, prompt: OfferedPrompt) -> Command:
    async def expand(typed: str) -> Expansion:
        arguments = _parse_arguments(typed, prompt.arguments)
        try:
            text = await server.send(lambda connection: connection.get_prompt(prompt.name, arguments))
        except ToolError as error:
            raise BadRequestError(escape_around_code(str(error))) from error
        if not text.strip() or len(text) > _MAX_PROMPT_CHARS:
            raise BadRequestError(
                f"The server's prompt is empty, or longer than {_MAX_PROMPT_CHARS:,} characters."
            )

        # If the prompt takes no arguments, what the user typed after the command is appended to it.
        extra = "" if prompt.arguments else typed
        return Expansion(f"{server.context.mask_secrets(text)}\n\n{extra}".strip())

    description = prompt.description or f"A prompt of {server.name}"
    hint = " ".join(name if is_required else f"[{name}]" for name, is_required in prompt.arguments.items())
    return Command(command_name, description, clip_to_line(hint, _MAX_HINT_BYTES), expand=expand)


def _parse_arguments(text: str, declared: dict[str, bool]) -> dict[str, str]:
    """Read arguments given by name, as in city=Oslo, or in order. The last takes all the words left over.

    `declared` says of each argument whether it is required. Raises BadRequestError.
    """
    name_by_lowercase = {name.lower(): name for name in declared}
    arguments = {}
    positional = []
    for word in _ARGUMENT.finditer(text):
        if name := name_by_lowercase.get((word["name"] or "").lower()):
            arguments[name] = _unquoted_value(word)
        else:
            positional.append(word)

    unfilled = [name for name in declared if name not in arguments]
    if positional and declared and not unfilled:
        first_extra = positional[0].group()
        raise BadRequestError(
            f"{inline_code(first_extra)} is one argument too many. Put quotes around a phrase."
        )
    for name, word in zip(unfilled, positional, strict=False):
        # In a word such as x=1, where no argument is called x, the whole word is the value.
        arguments[name] = word.group() if word["name"] else _unquoted_value(word)
    if unfilled and len(positional) > len(unfilled):
        arguments[unfilled[-1]] = _join_words(text, positional[len(unfilled) - 1 :])

    if missing := [name for name, is_required in declared.items() if is_required and name not in arguments]:
        raise BadRequestError(f"It needs {', '.join(map(inline_code, missing))}.")
    return arguments


def _join_words(text: str, words: list[re.Match[str]]) -> str:
    """Return the words as they were typed in `text`, or with single spaces if others lie between them."""
    as_typed = text[words[0].start() : words[-1].end()]
    are_adjacent = len(_ARGUMENT.findall(as_typed)) == len(words)
    return as_typed if are_adjacent else " ".join(word.group() for word in words)


def _unquoted_value(word: re.Match[str]) -> str:
    return word["double_quoted"] or word["single_quoted"] or word["bare"] or ""

"""A server's prompts as slash commands."""

import re

from agent.base.errors import BadRequestError
from agent.base.markdown import code, with_code
from agent.runtime.slash_command import Command, Expansion
from tools.base.errors import ToolError
from tools.mcp.capabilities import OfferedPrompt
from tools.mcp.names import LONGEST_NAME, legal_names, one_line
from tools.mcp.server import ManagedServer

_WORD = re.compile(r"""(?:([\w.-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")
_MOST_CHARS = 200_000


def commands_of(server: ManagedServer) -> list[Command]:
    prompts = {prompt.name: prompt for prompt in server.offer.prompts}
    names = legal_names(prompts, LONGEST_NAME)
    return [_command(server, f"{server.name}:{names[name]}", prompt) for name, prompt in prompts.items()]


def _command(server: ManagedServer, name: str, prompt: OfferedPrompt) -> Command:
    async def expand(argument: str) -> Expansion:
        arguments = _arguments(argument, prompt.arguments)
        try:
            text = await server.use(lambda link: link.prompt(prompt.name, arguments))
        except ToolError as error:
            raise BadRequestError(with_code(str(error))) from error
        if not text.strip() or len(text) > _MOST_CHARS:
            raise BadRequestError(f"The server's prompt is empty, or longer than {_MOST_CHARS:,} characters.")
        extra = "" if prompt.arguments else argument
        return Expansion(f"{server.context.mask_result(text)}\n\n{extra}".strip())

    hint = " ".join(each if is_needed else f"[{each}]" for each, is_needed in prompt.arguments.items())
    return Command(
        name, prompt.description or f"A prompt of {server.name}", one_line(hint, 200), expand=expand
    )


def _arguments(text: str, declared: dict[str, bool]) -> dict[str, str]:
    """By name, as in city=Oslo, or in order. The last takes all that is left."""
    names = {name.lower(): name for name in declared}
    given, words = dict[str, str](), list[re.Match[str]]()
    for word in _WORD.finditer(text):
        if name := names.get((word[1] or "").lower()):
            given[name] = _value(word)
        else:
            words.append(word)
    open_names = [name for name in declared if name not in given]
    if words and declared and not open_names:
        raise BadRequestError(f"{code(words[0][0])} is one argument too many. Put quotes around a phrase.")
    for name, word in zip(open_names, words, strict=False):
        given[name] = word[0] if word[1] else _value(word)
    if open_names and len(rest := words[len(open_names) - 1 :]) > 1:
        stretch = text[rest[0].start() : rest[-1].end()]
        is_unbroken = len(_WORD.findall(stretch)) == len(rest)
        given[open_names[-1]] = stretch if is_unbroken else " ".join(word[0] for word in rest)
    if missing := [name for name, is_needed in declared.items() if is_needed and name not in given]:
        raise BadRequestError(f"It needs {', '.join(map(code, missing))}.")
    return given


def _value(word: re.Match[str]) -> str:
    return word[2] or word[3] or word[4] or ""

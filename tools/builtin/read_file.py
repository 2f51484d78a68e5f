"""The read_file tool."""

import asyncio
import difflib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveInt

from tools.base import images
from tools.base.encoding import Encoding, has_undecoded_bytes, named_encoding
from tools.base.encoding_detection import detect_encoding
from tools.base.errors import ToolError
from tools.base.limits import MIB, ToolLimits
from tools.base.stream_decoder import NotTextError, StreamDecoder
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Read
from tools.workspace.interface import Workspace

_LINE_CHARS = 2_000
_ROOM_FOR_REMARKS = 300
_MOST_COMPARED = 5_000
_IMAGE_PIXELS, _IMAGE_BYTES = 2_048, 2 * MIB  # as it is stored; it is scaled again for each provider


class ReadFile(Parameters):
    path: str
    offset: NonNegativeInt = Field(1, description="First line, from 1")
    limit: PositiveInt | None = Field(None, description="Number of lines")
    encoding: str | None = Field(None, description="Only to correct a wrong guess")


async def _prepare(call: ReadFile, context: ToolContext) -> ToolAction:
    path = await context.workspace.locate(call.path)
    first = max(call.offset, 1)
    encoding = named_encoding(call.encoding) if call.encoding else None

    async def run() -> ToolOutcome:
        if picture := await read_picture(context, path):
            name, (width, height) = context.workspace.folders.display_name(path), picture.size
            return ToolOutcome(
                f"{name} is an image of {width}x{height} pixels.", display="", pictures=(picture,)
            )
        return ToolOutcome(await read_lines(context, path, first, call.limit, encoding), display="")

    title = f"Read {context.workspace.folders.display_name(path)}" + (
        f" from line {first}" if first > 1 else ""
    )
    effects = [Read(path)]
    if Path(call.path).name != path.name:  # a link called .env is a secret, wherever it leads
        effects.append(Read(await context.workspace.locate(call.path, follow=False)))
    return ToolAction(
        ToolCard(title, "read", (FileLocation(str(path), first if first > 1 else None),)), tuple(effects), run
    )


async def read_picture(context: ToolContext, path: Path) -> images.Picture | None:
    """None if `path` is not an image file. The gate must have allowed reading it."""
    info = await context.workspace.stat(path) if path.suffix.lower() in images.SUFFIXES else None
    if info is None or info.kind != "file" or info.size > context.limits.editable_bytes:
        return None
    data = await context.workspace.read(path)
    try:
        return await asyncio.to_thread(images.shrink_to_fit, data, _IMAGE_PIXELS, _IMAGE_BYTES)
    except ValueError as error:
        if await asyncio.to_thread(
            detect_encoding, data[:65_536], is_whole=False
        ):  # text, such as what Git LFS leaves in an image's place
            return None
        raise ToolError(
            f"{context.workspace.folders.display_name(path)} cannot be read as an image: {error}."
        ) from error


async def numbered_lines(text: str, first: int, limit: int | None, limits: ToolLimits) -> str:
    return (await _window(_whole(text), first, limit, limits))[0]


async def read_lines(
    context: ToolContext, path: Path, first: int, limit: int | None, encoding: Encoding | None = None
) -> str:
    """Numbered lines of a file, or the names in a folder. The gate must have allowed reading `path`."""
    workspace, limits = context.workspace, context.limits
    try:
        document = await context.documents.open(path, encoding)
    except ToolError:
        info = await workspace.stat(path)
        if info and info.kind == "folder":
            return "\n".join(await workspace.list_folder(path)) or "[The folder is empty.]"
        if info and info.kind == "file" and info.size > limits.editable_bytes:
            return await _read_large_file(context, path, first, limit, encoding)
        raise
    if document.text is None:
        alike = ", ".join(map(workspace.folders.display_name, await _named_alike(context, path)))
        remedy = f"Similar names: {alike}" if alike else "Use search with a glob to find files."
        raise ToolError(f"{workspace.folders.display_name(path)} does not exist. {remedy}")
    is_alike = document.comparison.state == "same"
    caveat = (
        document.describe_other_version()
        if is_alike
        else await asyncio.to_thread(document.describe_other_version)
    )
    remark = _describe_encoding(document.encoding)
    if encoding and has_undecoded_bytes(document.text):
        remark = _describe_misfit(
            document.encoding, await asyncio.to_thread(detect_encoding, document.data or b"")
        )
    caveat = f"{remark}\n{caveat}".strip()
    window, count = await _window(_whole(document.text), first, limit, limits, reserved=caveat)
    context.documents.mark_seen(document, range(first, first + count))
    return f"{window}\n\n{caveat}" if caveat else window


async def _named_alike(context: ToolContext, path: Path) -> list[Path]:
    """Its neighbours, of those that may be read unasked."""
    is_open = context.documents.may_read_unasked
    try:
        names = await context.workspace.list_folder(path.parent) if is_open(path.parent) else []
    except OSError:  # the folder is missing too
        return []
    close = await asyncio.to_thread(difflib.get_close_matches, path.name, names[:_MOST_COMPARED], cutoff=0.8)
    return list(filter(is_open, (path.parent / name for name in close)))


async def _whole(text: str) -> AsyncIterator[str]:
    for start in range(0, len(text), MIB):
        yield text[start : start + MIB]


def _describe_encoding(encoding: Encoding | None) -> str:
    """Nothing for plain UTF-8, which goes without saying."""
    if encoding is None or encoding == Encoding():
        return ""
    if encoding.is_guess:
        return f"[Read as {encoding.name}, by a guess. If letters look wrong, give another encoding.]"
    return f"[Read as {encoding.name}.]"


def _describe_misfit(named: Encoding, detected: Encoding | None) -> str:
    remark = f"Read as {named.name}, in which some of its bytes are not valid."
    if detected and detected != named:
        remark += f" It looks like {detected.codec}: give that encoding before you change it."
    return f"[{remark}]"


async def _read_large_file(
    context: ToolContext, path: Path, first: int, limit: int | None, encoding: Encoding | None
) -> str:
    decoder = StreamDecoder(encoding)
    try:
        async with aclosing(_large_file_chunks(context.workspace, path, decoder)) as chunks:
            window, _ = await _window(chunks, first, limit, context.limits)
    except NotTextError:
        name = context.workspace.folders.display_name(path)
        raise ToolError(f"{name} is a binary file. Inspect it with a command instead.") from None
    remark = _describe_encoding(decoder.encoding)
    return f"{window}\n\n{remark}" if remark else window


async def _large_file_chunks(
    workspace: Workspace, path: Path, decoder: StreamDecoder
) -> AsyncGenerator[str, None]:
    position = 0
    while data := await workspace.read(path, position, MIB):
        position += len(data)
        yield await asyncio.to_thread(decoder.decode, data)
    yield await asyncio.to_thread(decoder.decode, b"")


async def _lines_from(chunks: AsyncIterator[str], first: int) -> AsyncGenerator[str, None]:
    """The lines from `first` on, each cut to just over the longest that is shown."""
    to_skip, partial, count = first - 1, "", 0
    async for chunk in chunks:
        if (newlines := chunk.count("\n")) < to_skip:
            to_skip, count = to_skip - newlines, count + newlines
            continue
        *lines, partial = (partial + chunk).split("\n")[to_skip:]
        count, to_skip, partial = count + newlines, 0, partial[: _LINE_CHARS + 2]
        for line in lines:
            yield line.removesuffix("\r")
    if partial:
        yield partial
    elif first > max(count, 1):
        raise ToolError(f"offset {first} is past the end of the file, which has about {count} lines.")


async def _window(
    chunks: AsyncIterator[str], first: int, limit: int | None, limits: ToolLimits, reserved: str = ""
) -> tuple[str, int]:
    """Numbered lines, and how many they are."""
    most_lines = min(limit or limits.result_lines, limits.result_lines - reserved.count("\n") - 4)
    room = limits.result_bytes - len(reserved.encode(errors="replace")) - _ROOM_FOR_REMARKS
    shown: list[str] = []
    async with aclosing(_lines_from(chunks, first)) as lines:
        async for line in lines:
            number = first + len(shown)
            if len(line) > _LINE_CHARS:
                line = f"{line[:_LINE_CHARS]}[cut: the line goes on; see the rest with a command]"
            numbered = f"{number}\t{line}"
            room -= len(numbered.encode(errors="replace")) + 1
            if shown and (len(shown) >= most_lines or room < 0):
                more = f"[The file goes on. Continue with offset={number}.]"
                return "\n".join([*shown, "", more]), len(shown)
            shown.append(numbered)
    return "\n".join(shown) or "[The file is empty.]", len(shown)


READ_FILE = Tool(
    "read_file",
    "Read a text file or an image, or list a folder. Each line comes after its number and a tab, which are "
    "not part of the file. Read long files in windows with offset and limit.",
    ReadFile,
    _prepare,
    parallel=True,
)

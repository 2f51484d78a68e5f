"""Fetches a page, a PDF or plain text as Markdown."""

import asyncio
import codecs
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

from tools.base.encoding_detection import decode_text
from tools.base.errors import ToolError
from tools.base.line_endings import with_newlines
from tools.contract.outcome import ToolOutcome
from tools.network.addresses import Url, parse_url
from tools.process.python_command import python_command
from tools.process.supervisor import ProcessSupervisor
from tools.web.address_guard import AddressGuard
from tools.web.guarded_request import REDIRECTS, Response, send_request
from tools.web.untrusted_text import as_data, storable

_MOST_REDIRECTS = 10
_MOST_OF_AN_ERROR = 2_000
_ACCEPT = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_CHARSET = re.compile(r"""(?i)charset\s*=\s*["']?([\w-]{1,40})""")
_LOOKS_LIKE_HTML = re.compile(r"(?i)\s*<(!doctype html|html|head|body)\b")
# Browsers read these labels as the wider encoding, and pages rely on it.
_WIDER = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_NO_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "utf-7")


async def fetch(url: Url, guard: AddressGuard, processes: ProcessSupervisor) -> ToolOutcome:
    """Raises ToolError."""
    seconds = guard.settings.timeout_s
    try:
        async with asyncio.timeout(seconds):
            return await _follow(url, guard, processes)
    except TimeoutError as error:
        raise ToolError(
            f"Fetching and reading it took over {seconds:g} s. The user can raise web.timeout_s."
        ) from error


async def _follow(url: Url, guard: AddressGuard, processes: ProcessSupervisor) -> ToolOutcome:
    for _ in range(_MOST_REDIRECTS + 1):
        response = await send_request(guard, url, _ACCEPT)
        if response.status not in REDIRECTS or "location" not in response.headers:
            return await _present(url, response, guard, processes)
        try:
            onward = parse_url(urljoin(str(url), response.headers["location"]))
            guard.check(onward.host, onward.port)
        except (ToolError, ValueError) as error:
            raise ToolError(f"{url} redirects, and that was not followed. {error}") from error
        if onward.host != url.host:
            return ToolOutcome(f"{url} redirects to another host. To follow it, fetch {onward}")
        url = onward
    raise ToolError(f"{url.host} redirected more than {_MOST_REDIRECTS} times.")


async def _present(
    url: Url, response: Response, guard: AddressGuard, processes: ProcessSupervisor
) -> ToolOutcome:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    limit = f"{guard.settings.fetch_bytes:,} bytes (web.fetch_bytes)"
    if response.body[:1024].lstrip().startswith(b"%PDF-"):
        if response.is_cut:
            raise ToolError(f"The PDF is over {limit}, and a part of one cannot be read.")
        text = await _convert("pdf", response.body, url, guard, processes)
        text = text or "[It has no text. It may be a scan.]"
    elif (decoded := await asyncio.to_thread(_decode, response)) is None:
        what = f"HTTP {response.status}, {kind[:100]!r}"
        raise ToolError(f"{url} is not a page, text or a PDF ({what}), so it cannot be read.")
    elif kind in ("text/html", "application/xhtml+xml") or (not kind and _LOOKS_LIKE_HTML.match(decoded)):
        text = await _convert("html", decoded.encode(), url, guard, processes)
        text = text or "[It has no text. If scripts draw it, the browser toolset can read it.]"
    else:
        text = decoded
    if not 200 <= response.status < 300:
        lead = f"Error: {url} answered HTTP {response.status}."
        return ToolOutcome(f"{lead}\n{as_data(text[:_MOST_OF_AN_ERROR])}", lead, ok=False)
    lead = f"Fetched {url}" + f"\nIt was cut at {limit}." * response.is_cut
    return ToolOutcome(f"{lead}\n{as_data(text)}", f"{lead}\n{len(text):,} characters")


def _decode(response: Response) -> str | None:
    """In its header's charset, unless it has a BOM. Otherwise as a file is read. None if it is no text."""
    body, kind = response.body, response.headers.get("content-type", "")
    if not body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        for label in _CHARSET.findall(kind):
            with suppress(LookupError, UnicodeError):
                if (codec := codecs.lookup(label).name) not in _NO_CHARSETS:
                    text = body.decode(_WIDER.get(codec, codec), "replace")
                    return None if "\0" in text[:8192] else with_newlines(text)
    return (guessed := decode_text(body)) and storable(guessed)


async def _convert(
    kind: str, data: bytes, url: Url, guard: AddressGuard, processes: ProcessSupervisor
) -> str:
    text, complaint, feed = bytearray(), bytearray(), asyncio.Queue[bytes | None]()
    feed.put_nowait(data)
    feed.put_nowait(None)

    async def keep(more: bytes) -> None:
        text.extend(more)
        if len(text) > 4 * guard.settings.fetch_bytes:
            raise ToolError(f"The text of {url} is many times the size that web.fetch_bytes allows.")

    async def note(more: bytes) -> None:
        complaint[:] = (complaint + more)[-300:]

    script = python_command(str(Path(__file__).with_name("convert.py")))
    argv = [*script, kind, str(url), str(guard.settings.timeout_s)]
    ended = await processes.run(
        argv, keep, owner="web", cwd=Path("/"), env=processes.environ, feed=feed, errors=note
    )
    if ended.code != 0:
        cause = complaint.decode(errors="replace").strip() or "the parser died"
        raise ToolError(f"{url} cannot be read as {kind.upper()}: {cause}.")
    return text.decode(errors="replace")

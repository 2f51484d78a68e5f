"""Fetches a page, a PDF or plain text, and gives it to the model as Markdown."""

import asyncio
import codecs
import re
from contextlib import suppress
from http import HTTPStatus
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
from tools.web.guarded_request import REDIRECT_STATUSES, WebResponse, send_request
from tools.web.settings import WebSettings
from tools.web.untrusted_text import mark_as_untrusted, replace_surrogates

_MAX_REDIRECTS = 10
_MAX_ERROR_PAGE_CHARS = 2_000
_MAX_TEXT_GROWTH = 4  # The converted text may be this many times `web.fetch_bytes`.
_STDERR_TAIL_BYTES = 300
_PDF_SNIFF_BYTES = 1_024
_BINARY_SNIFF_CHARS = 8_192
_ACCEPT = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CHARSET_PARAMETER = re.compile(r"""(?i)charset\s*=\s*["']?([\w-]{1,40})""")
_LOOKS_LIKE_HTML = re.compile(r"(?i)\s*<(!doctype html|html|head|body)\b")
# Browsers read these labels as the wider encoding, and pages rely on it.
_WIDER_CODECS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
# Python knows these codecs, but they are not charsets that a page may have.
_IGNORED_CODECS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "utf-7")


async def fetch(url: Url, guard: AddressGuard, processes: ProcessSupervisor) -> ToolOutcome:
    """Fetch and convert a URL within `web.timeout_s`. Raises ToolError."""
    timeout_s = guard.settings.timeout_s
    try:
        async with asyncio.timeout(timeout_s):
            return await _fetch_with_redirects(url, guard, processes)
    except TimeoutError as error:
        raise ToolError(
            f"Fetching and reading it took over {timeout_s:g} s. The user can raise web.timeout_s."
        ) from error


async def _fetch_with_redirects(url: Url, guard: AddressGuard, processes: ProcessSupervisor) -> ToolOutcome:
    """Follow redirects within the host. The gate has judged only that host, so any other is just reported."""
    for _ in range(_MAX_REDIRECTS + 1):
        response = await send_request(guard, url, _ACCEPT)
        if response.status not in REDIRECT_STATUSES or "location" not in response.headers:
            text = await _response_text(url, response, guard.settings, processes)
            return _make_outcome(url, response, text, guard.settings)

        try:
            next_url = parse_url(urljoin(str(url), response.headers["location"]))
            guard.check(next_url.host, next_url.port)
        except (ToolError, ValueError) as error:
            raise ToolError(f"{url} redirects, and that was not followed. {error}") from error
        if next_url.host != url.host:
            return ToolOutcome(f"{url} redirects to another host. To follow it, fetch {next_url}")
        url = next_url
    raise ToolError(f"{url.host} redirected more than {_MAX_REDIRECTS} times.")


async def _response_text(
    url: Url, response: WebResponse, settings: WebSettings, processes: ProcessSupervisor
) -> str:
    """Return a PDF or a page as Markdown, and other text as it is. Raises ToolError for anything else."""
    if response.body[:_PDF_SNIFF_BYTES].lstrip().startswith(b"%PDF-"):
        if response.is_truncated:
            raise ToolError(f"The PDF is over {_describe_limit(settings)}, and a part of one cannot be read.")
        markdown = await _run_converter("pdf", response.body, url, settings, processes)
        return markdown or "[It has no text. It may be a scan.]"

    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    text = await asyncio.to_thread(_decode_body, response)
    if text is None:
        details = f"HTTP {response.status}, {media_type[:100]!r}"
        raise ToolError(f"{url} is not a page, text or a PDF ({details}), so it cannot be read.")

    is_html = media_type in _HTML_TYPES or (not media_type and _LOOKS_LIKE_HTML.match(text))
    if not is_html:
        return text
    markdown = await _run_converter("html", text.encode(), url, settings, processes)
    return markdown or "[It has no text. If scripts draw it, the browser toolset can read it.]"


def _make_outcome(url: Url, response: WebResponse, text: str, settings: WebSettings) -> ToolOutcome:
    """Give the model the text, and the user a summary. Of an error page, only the start is given."""
    if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
        lead = f"Error: {url} answered HTTP {response.status}."
        return ToolOutcome(f"{lead}\n{mark_as_untrusted(text[:_MAX_ERROR_PAGE_CHARS])}", lead, ok=False)

    lead = f"Fetched {url}"
    if response.is_truncated:
        lead += f"\nIt was cut at {_describe_limit(settings)}."
    return ToolOutcome(f"{lead}\n{mark_as_untrusted(text)}", f"{lead}\n{len(text):,} characters")


def _describe_limit(settings: WebSettings) -> str:
    return f"{settings.fetch_bytes:,} bytes (web.fetch_bytes)"


def _decode_body(response: WebResponse) -> str | None:
    """Return the body as text, or None if it is binary.

    The charset in the header is used, unless the body has a byte order mark. Failing that, the encoding is
    detected as it is for a file.
    """
    body = response.body
    if not body.startswith(_BYTE_ORDER_MARKS):
        for label in _CHARSET_PARAMETER.findall(response.headers.get("content-type", "")):
            with suppress(LookupError, UnicodeError):
                codec = codecs.lookup(label).name
                if codec not in _IGNORED_CODECS:
                    text = body.decode(_WIDER_CODECS.get(codec, codec), "replace")
                    return None if "\0" in text[:_BINARY_SNIFF_CHARS] else with_newlines(text)

    detected = decode_text(body)
    return None if detected is None else replace_surrogates(detected)


async def _run_converter(
    kind: str, data: bytes, url: Url, settings: WebSettings, processes: ProcessSupervisor
) -> str:
    """Turn "html" or "pdf" data into Markdown, with convert.py in a process of its own. Raises ToolError."""
    stdin = asyncio.Queue[bytes | None]()
    stdin.put_nowait(data)
    stdin.put_nowait(None)
    stdout = bytearray()
    stderr_tail = bytearray()

    async def on_stdout(chunk: bytes) -> None:
        stdout.extend(chunk)
        if len(stdout) > _MAX_TEXT_GROWTH * settings.fetch_bytes:
            raise ToolError(f"The text of {url} is many times the size that web.fetch_bytes allows.")

    async def on_stderr(chunk: bytes) -> None:
        stderr_tail[:] = (stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]

    script = python_command(str(Path(__file__).with_name("convert.py")))
    argv = [*script, kind, str(url), str(settings.timeout_s)]
    exit_status = await processes.run(
        argv, on_stdout, owner="web", cwd=Path("/"), env=processes.environ, feed=stdin, errors=on_stderr
    )
    if exit_status.code != 0:
        cause = stderr_tail.decode(errors="replace").strip() or "the parser died"
        raise ToolError(f"{url} cannot be read as {kind.upper()}: {cause}.")
    return stdout.decode(errors="replace")

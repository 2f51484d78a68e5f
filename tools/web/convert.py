"""Turns HTML or a PDF into Markdown: `convert.py KIND URL SECONDS`, from standard input to standard output.

A parser can be made to spin or to swell, so this runs as a process of its own, and imports nothing of
Talaria's.
"""

import faulthandler
import io
import logging
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin

if TYPE_CHECKING:
    from bs4 import Tag

_MOST_MEMORY = 2 * 1024**3
_UNSEEN = "script, style, noscript, template, svg, canvas, iframe, object, title, select, dialog:not([open])"
_FURNITURE = (
    "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search], a.headerlink, "
    ":is(header, footer, aside):not(main *, article *, section *, [role=main] *)"
)


def html_to_markdown(html: str, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(html, "html.parser")
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    if base := soup.select_one("base[href]"):
        url = _absolute(url, str(base["href"])) or url
    for tag in soup.select(_UNSEEN):
        tag.extract()
    furniture = soup.select(_FURNITURE)
    if sum(len(tag.get_text(strip=True)) for tag in furniture) != len(soup.get_text(strip=True)):
        for tag in furniture:  # unless it is all that the page has
            tag.extract()
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in soup.select(f"{name}[{attribute}]"):
            tag[attribute] = _absolute(url, str(tag[attribute]))
    mains = [tag for tag in soup.select("main, [role=main]") if tag.get_text(strip=True)]
    converter = MarkdownConverter(
        heading_style="ATX", bullets="-", escape_underscores=False, code_language_callback=_language
    )
    try:
        text = converter.convert_soup(mains[0] if len(mains) == 1 else soup).strip()
    except RecursionError:
        text = "[The page is nested too deeply for its layout to be kept.]\n\n" + soup.get_text(" ", True)
    return f"# {title}\n\n{text}" if title and text and not text.startswith("# ") else text


def from_pdf(data: bytes) -> str:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise ValueError("it needs a password")
    pages = (page.extract_text().strip() for page in reader.pages)
    return "\n\n".join(f"## Page {number}\n\n{text}" for number, text in enumerate(pages, 1) if text)


def _absolute(base: str, link: str) -> str:
    """Empty for what is no address, such as a script or inline data."""
    with suppress(ValueError):
        if (url := urljoin(base, link.strip())).lower().startswith(("http:", "https:", "mailto:")):
            return re.sub(r"[\s()<>]", lambda found: quote(found[0]), url)
    return ""


def _language(block: "Tag") -> str:
    classes = " ".join(str(tag.get("class")) for tag in (block, block.code) if tag)
    return found[1] if (found := re.search(r"\blang(?:uage)?-([\w+#-]+)", classes)) else ""


def main(kind: str, url: str, seconds: str) -> None:
    faulthandler.dump_traceback_later(2 * float(seconds), exit=True)  # in case the parent is killed
    logging.disable()
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # there is a lower limit already
            resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    data = sys.stdin.buffer.read()
    try:
        text = from_pdf(data) if kind == "pdf" else html_to_markdown(data.decode(), url)
    except Exception as error:  # noqa: BLE001 - the parsers raise errors of every kind
        sys.exit(str(error)[:200] or type(error).__name__)
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])

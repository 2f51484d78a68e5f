"""A review's findings as diagnostics. Each follows its lines, and goes once they are changed."""

import re
from dataclasses import dataclass, replace

from lsprotocol import types

from talaria.frontends.lsp.client import Client
from talaria.frontends.lsp.documents import OpenDocument
from talaria.frontends.lsp.edits import changed_lines, width
from talaria.terminal.output import escape_controls
from tools.base.line_endings import with_newlines

FORMAT = """\
Answer with one line for each finding, in this form, where the severity is error, warning or info:

12-14: warning: What is wrong, and what to do about it.

If nothing is wrong, answer: No findings."""

_FINDING = re.compile(
    r"(?i)[\s*`-]*(?:\d+\.\s+[*`]*)?(?:lines?\s*|L|\S+:)?(\d{1,9})(?:\s*[-\u2013]\s*(\d{1,9}))?[*`]*:[\s*`]*"
    r"(error|warning|info)[*`]*:\**\s*(\S.*)"
)
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "info": types.DiagnosticSeverity.Information,
}


@dataclass(frozen=True)
class Finding:
    lines: range  # counted from 0
    severity: types.DiagnosticSeverity
    message: str


def read_findings(answer: str, text: str) -> tuple[list[Finding], str]:
    """The findings about `text` in a model's answer, and whatever else the answer says."""
    findings, rest, count = [], [], len(_lines(text))
    for line in answer.split("\n"):
        if (found := _FINDING.fullmatch(line.rstrip())) and 1 <= int(found[1]) <= count:
            first = int(found[1])
            last = min(max(first, int(found[2] or first)), count)
            findings.append(Finding(range(first - 1, last), _SEVERITIES[found[3].lower()], found[4]))
        elif not re.fullmatch(r"(?i)\s*(`{3}\w*|no findings\.?)\s*", line):
            rest.append(line)
    return findings, "\n".join(rest).strip()


class Findings:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._standing: dict[str, tuple[str, list[Finding]]] = {}  # by URI, with the text that they fit

    def publish(self, findings: list[Finding], reviewed: str, document: OpenDocument) -> int:
        """Returns how many of the findings about the text `reviewed` still fit the document."""
        lines = _lines(document.text)
        changes = changed_lines(_lines(reviewed), lines)
        kept = [moved for finding in findings if (moved := _moved(finding, changes))]
        self._standing[document.uri] = (document.text, kept)
        if not kept:
            del self._standing[document.uri]
        diagnostics = [self._diagnostic(finding, lines) for finding in kept]
        params = types.PublishDiagnosticsParams(document.uri, diagnostics, document.version)
        self._client.notify(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, params)
        return len(kept)

    def follow(self, document: OpenDocument) -> None:
        if standing := self._standing.get(document.uri):
            self.publish(standing[1], standing[0], document)

    def clear(self, uri: str) -> None:
        if self._standing.pop(uri, None):
            self._client.notify(
                types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, types.PublishDiagnosticsParams(uri, [])
            )

    def _diagnostic(self, finding: Finding, lines: list[str]) -> types.Diagnostic:
        first, last, encoding = finding.lines[0], finding.lines[-1], self._client.encoding
        indent = lines[first].removesuffix(lines[first].lstrip())
        start = types.Position(first, width(indent, encoding))
        end = types.Position(last, width(lines[last], encoding))
        return types.Diagnostic(
            range=types.Range(start, end),
            message=escape_controls(finding.message),
            severity=finding.severity,
            source="talaria",
        )


def _moved(finding: Finding, changes: list[tuple[range, range]]) -> Finding | None:
    start, stop = finding.lines.start, finding.lines.stop
    if any(old.start < stop and start < old.stop for old, _ in changes):
        return None
    shift = sum(len(new) - len(old) for old, new in changes if old.stop <= start)
    return replace(finding, lines=range(start + shift, stop + shift))


def _lines(text: str) -> list[str]:
    return with_newlines(text).removesuffix("\n").split("\n")

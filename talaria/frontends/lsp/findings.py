"""A review's findings as diagnostics. Each follows its lines, and goes once they are changed."""

import re
from dataclasses import dataclass, replace

from lsprotocol import types

from talaria.frontends.lsp.client import LspClient
from talaria.frontends.lsp.documents import OpenDocument
from talaria.frontends.lsp.edits import LineChange, changed_lines, column_width
from talaria.terminal.output import escape_controls
from tools.base.line_endings import with_newlines

ANSWER_FORMAT = """\
Answer with one line for each finding, in this form, where the severity is error, warning or info:

12-14: warning: What is wrong, and what to do about it.

If nothing is wrong, answer: No findings."""

# This matches a line in the format above, with the Markdown and the variations that models add to it.
_FINDING = re.compile(
    r"(?i)[\s*`-]*(?:\d+\.\s+[*`]*)?"  # A bullet or a list number.
    r"(?:lines?\s*|L|\S+:)?"  # "line", "L" or a file's name.
    r"(?P<first>\d{1,9})(?:\s*[-\u2013]\s*(?P<last>\d{1,9}))?[*`]*:[\s*`]*"
    r"(?P<severity>error|warning|info)[*`]*:\**\s*"
    r"(?P<message>\S.*)"
)
# This matches a line that tells the user nothing: a code fence, or "No findings."
_FILLER_LINE = re.compile(r"(?i)\s*(`{3}\w*|no findings\.?)\s*")
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "info": types.DiagnosticSeverity.Information,
}


@dataclass(frozen=True)
class Finding:
    lines: range  # They are counted from 0.
    severity: types.DiagnosticSeverity
    message: str


@dataclass(frozen=True)
class _PublishedFindings:
    findings: list[Finding]
    text: str  # The text of the document that their line numbers refer to.


def read_findings(answer: str, text: str) -> tuple[list[Finding], str]:
    """The findings about `text` in a model's answer, and whatever else the answer says."""
    line_count = len(_split_into_lines(text))
    findings = []
    other_lines = []
    for line in answer.split("\n"):
        if finding := _parse_finding(line, line_count):
            findings.append(finding)
        elif not _FILLER_LINE.fullmatch(line):
            other_lines.append(line)
    return findings, "\n".join(other_lines).strip()


def _parse_finding(line: str, line_count: int) -> Finding | None:
    """The finding on one line of an answer, unless it begins outside a file of `line_count` lines."""
    match = _FINDING.fullmatch(line.rstrip())
    if match is None:
        return None
    first = int(match["first"])
    if not 1 <= first <= line_count:
        return None

    given_last = int(match["last"] or first)
    last = min(max(first, given_last), line_count)
    return Finding(range(first - 1, last), _SEVERITIES[match["severity"].lower()], match["message"])


class FindingsPublisher:
    """Shows findings in the editor as diagnostics, and keeps them on their lines while the user types."""

    def __init__(self, client: LspClient) -> None:
        self._client = client
        self._published_by_uri: dict[str, _PublishedFindings] = {}

    def publish(self, findings: list[Finding], reviewed_text: str, document: OpenDocument) -> int:
        """Show the findings about `reviewed_text` whose lines are still in the document. Returns how many."""
        lines = _split_into_lines(document.text)
        changes = changed_lines(_split_into_lines(reviewed_text), lines)
        moved = (_move_finding(finding, changes) for finding in findings)
        kept = [finding for finding in moved if finding]
        if kept:
            self._published_by_uri[document.uri] = _PublishedFindings(kept, document.text)
        else:
            self._published_by_uri.pop(document.uri, None)

        diagnostics = [self._to_diagnostic(finding, lines) for finding in kept]
        params = types.PublishDiagnosticsParams(document.uri, diagnostics, document.version)
        self._client.notify(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, params)
        return len(kept)

    def follow_edit(self, document: OpenDocument) -> None:
        """Move a document's findings to fit its new text, and drop those whose lines have changed."""
        if published := self._published_by_uri.get(document.uri):
            self.publish(published.findings, published.text, document)

    def clear(self, uri: str) -> None:
        if self._published_by_uri.pop(uri, None):
            params = types.PublishDiagnosticsParams(uri, [])
            self._client.notify(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, params)

    def _to_diagnostic(self, finding: Finding, lines: list[str]) -> types.Diagnostic:
        """A diagnostic that covers the finding's lines, without the indent of the first."""
        first = finding.lines[0]
        last = finding.lines[-1]
        indent = lines[first].removesuffix(lines[first].lstrip())
        start = types.Position(first, column_width(indent, self._client.encoding))
        end = types.Position(last, column_width(lines[last], self._client.encoding))
        return types.Diagnostic(
            range=types.Range(start, end),
            message=escape_controls(finding.message),
            severity=finding.severity,
            source="talaria",
        )


def _move_finding(finding: Finding, changes: list[LineChange]) -> Finding | None:
    """The finding at its lines after `changes`, or None if one of the changes touches those lines."""
    start = finding.lines.start
    stop = finding.lines.stop
    if any(change.old.start < stop and start < change.old.stop for change in changes):
        return None
    lines_added_above = sum(
        len(change.new) - len(change.old) for change in changes if change.old.stop <= start
    )
    return replace(finding, lines=range(start + lines_added_above, stop + lines_added_above))


def _split_into_lines(text: str) -> list[str]:
    return with_newlines(text).removesuffix("\n").split("\n")

"""Runs each action as a session of its own, and tells the user how it ended."""

import asyncio
import logging
import uuid
from collections.abc import Mapping, MutableMapping
from pathlib import Path

from lsprotocol.types import MessageType

from agent.base.errors import EXPECTED_ERRORS, unexpected_error
from agent.commands.options import OPTION_COMMANDS
from agent.commands.parsing import split_command
from agent.host.host import Host
from agent.session.session import Session
from agent.transcript.frontend import Frontend
from agent.transcript.narrator import describe_ending
from agent.transcript.submission import TurnResult
from sessions.ledger.entries import Announced, Reported, Result
from talaria.frontends.lsp.actions import ActionKind, ActionRequest
from talaria.frontends.lsp.answers import save_answer
from talaria.frontends.lsp.approvals import MessageApprover
from talaria.frontends.lsp.client import LspClient
from talaria.frontends.lsp.documents import EditorBuffers, OpenDocuments
from talaria.frontends.lsp.findings import FindingsPublisher, read_findings
from talaria.frontends.lsp.progress import ProgressReporter, one_line

log = logging.getLogger(__name__)

_MAX_STATUS_CHARS = 120
_MAX_LISTED_FILES = 3
_CANNOT_ASK = (
    "A call needed your approval, and this editor cannot ask. Start the server as `talaria lsp --mode auto`, "
    "or go on in a terminal with `talaria run --session {session} continue`."
)


class ActionRun:
    """One code action that is being carried out."""

    def __init__(
        self, request: ActionRequest, client: LspClient, documents: OpenDocuments, findings: FindingsPublisher
    ) -> None:
        self.request = request
        self.token = f"talaria-{uuid.uuid4().hex}"  # The editor names the action by this, to cancel it.
        self._client = client
        self._documents = documents
        self._findings = findings
        self._progress = ProgressReporter(client, self.token, self._restore_plan_mode)
        self._approver = MessageApprover(client, only_reads=request.kind.only_reads)
        self._buffers = EditorBuffers(client, documents)
        self._session: Session | None = None
        self._is_cancelled = False
        self._mode_resets: list[asyncio.Task[None]] = []

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._session:
            self._session.cancel()

    async def run(self, host: Host, default_options: MutableMapping[str, str]) -> None:
        """Run the action, and show the user its result or its error.

        Each action is a session of its own, so `/mode` and the like change `default_options` for later ones.
        """
        try:
            async with self._progress.shown(self.request.title):
                session, result = await self._run_in_new_session(host, default_options)
            command, argument = split_command(self.request.prompt)
            if command in OPTION_COMMANDS and argument:
                default_options[command] = getattr(session.options, command)
            await self._show_result(result, session.id[:8], host.home.output(session.id))
        except EXPECTED_ERRORS as error:
            self._client.show_message(str(error), MessageType.Error)
        except Exception as error:
            log.exception("An action failed unexpectedly")
            self._client.show_message(str(unexpected_error(error)), MessageType.Error)

    def _restore_plan_mode(self) -> None:
        """Put a read-only action back into plan mode when its session's options change.

        Trusting the folder brings in the project's own mode. That happens before the model is first asked.
        """
        if self._session and self.request.kind.only_reads:
            self._mode_resets.append(asyncio.create_task(self._session.configure(mode="plan")))

    async def _run_in_new_session(
        self, host: Host, default_options: Mapping[str, str]
    ) -> tuple[Session, TurnResult]:
        """Run the action's prompt as the only turn of a new session, and close that session."""
        frontend = Frontend(self._progress, self._approver, self._buffers, stays_between_turns=False)
        cwd, *extra_roots = map(str, self.request.folders)
        options = {**default_options, "mode": "plan"} if self.request.kind.only_reads else default_options
        session = await host.create(lambda _: frontend, cwd, extra_roots=extra_roots, **options)
        self._session = session
        try:
            turn = session.submit(self.request.prompt)
            if self._is_cancelled:
                session.cancel()
            return session, await turn.result()
        finally:
            await asyncio.gather(*self._mode_resets, return_exceptions=True)
            await host.close(session.id)

    async def _show_result(self, result: TurnResult, session_id: str, output_folder: Path) -> None:
        """Tell the user how the action ended. It is one message, since a second would replace the first."""
        problem = self._find_problem(result, session_id)
        severity, summary = problem or (MessageType.Info, "")
        answer = "" if result.reason == "cancelled" else result.answer.strip()
        if self.request.kind is ActionKind.REVIEW and not problem:
            summary, answer = self._publish_findings(answer)
        if len(answer) > _MAX_STATUS_CHARS or "\n" in answer:
            answer = await self._save_long_answer(answer, session_id, output_folder)
        if self.request.kind is ActionKind.WRITE_TESTS and not problem:
            await self._open_written_tests(result)

        sentences = [summary, answer, *self._describe_changes()]
        message = " ".join(filter(None, sentences)) or "The model said nothing."
        self._client.show_message(f"{message} (session {session_id})", severity)

    def _find_problem(self, result: TurnResult, session_id: str) -> tuple[MessageType, str] | None:
        """The severity and the description of what kept the action from finishing, if anything did."""
        if result.reason != "end_turn":
            severity = MessageType.Error if result.error else MessageType.Warning
            return severity, f"{describe_ending(result.reason)}. {result.error or ''}".strip()
        if self.request.kind.only_reads and result.answer:
            return None  # The answer is all that was asked for, so a refused call does not matter.
        if self._approver.could_not_ask:
            return MessageType.Warning, _CANNOT_ASK.format(session=session_id)

        statuses = {entry.status for entry in result.entries if isinstance(entry, Result | Reported)}
        if "rejected" in statuses:
            return MessageType.Warning, "Stopped, because you rejected a call."
        if statuses & {"refused", "blocked"}:
            return MessageType.Warning, "A call was refused. The editor's LSP log says why."
        return None

    def _publish_findings(self, answer: str) -> tuple[str, str]:
        """Show a review's findings as diagnostics. Returns a summary of them, and the rest of the answer."""
        reviewed = self.request.document
        current = self._documents.get(reviewed.uri)
        if current is None:
            return "The file was closed during its review.", answer

        findings, rest = read_findings(answer, reviewed.text)
        published = self._findings.publish(findings, reviewed.text, current)
        if not findings:
            summary = "No findings." if answer and not rest else ""
            return summary, rest

        summary = "1 finding." if published == 1 else f"{published} findings."
        if published < len(findings):
            summary += f" Dropped {len(findings) - published} whose lines have changed."
        return summary, rest

    async def _save_long_answer(self, answer: str, session_id: str, folder: Path) -> str:
        """Put an answer in the log and in a file, and return the text to show in its place."""
        self._client.log_message(answer)
        try:
            path = await asyncio.to_thread(save_answer, folder, self.request.title, answer, session_id)
        except OSError as error:
            log.warning("An answer could not be saved in %s: %s", folder, error)
            return answer

        if self.request.kind is ActionKind.EXPLAIN and await self._client.show_file(path):
            return "Explained."
        return f"{one_line(answer, _MAX_STATUS_CHARS)} The whole answer is in {path}"

    async def _open_written_tests(self, result: TurnResult) -> None:
        """Have the editor show the first file that the action wrote and that is not open yet."""
        cards = (entry.card for entry in result.entries if isinstance(entry, Announced))
        written = (Path(diff.path) for card in cards for diff in card.diffs if diff.new)
        for path in written:
            if path in self._progress.changed_files and not self._documents.find_by_path(path):
                await self._client.show_file(path)
                return

    def _describe_changes(self) -> list[str]:
        """Sentences that name the changed files, grouped by whether the user has to save or reload them."""
        edited = self._buffers.edited_in_editor
        on_disk = [path for path in self._progress.changed_files if path not in edited]
        outdated_in_editor = [path for path in on_disk if self._documents.find_by_path(path)]
        groups = {
            "Edited, not saved": sorted(edited),
            "Changed on disk": [path for path in on_disk if path not in outdated_in_editor],
            "Changed on disk, so reload": outdated_in_editor,
        }
        return [f"{label}: {_list_file_names(paths)}." for label, paths in groups.items() if paths]


def _list_file_names(paths: list[Path]) -> str:
    names = ", ".join(path.name for path in paths[:_MAX_LISTED_FILES])
    unlisted = len(paths) - _MAX_LISTED_FILES
    return f"{names} and {unlisted} more" if unlisted > 0 else names

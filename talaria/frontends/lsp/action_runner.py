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
from talaria.frontends.lsp.actions import Action, Job
from talaria.frontends.lsp.answers import save_answer
from talaria.frontends.lsp.approvals import MessageApprover
from talaria.frontends.lsp.client import Client
from talaria.frontends.lsp.documents import EditorBuffers, OpenDocuments
from talaria.frontends.lsp.findings import Findings, read_findings
from talaria.frontends.lsp.progress import Progress, one_line

log = logging.getLogger(__name__)

_STATUS_CHARS = 120
_MOST_NAMED = 3
_CANNOT_ASK = (
    "A call needed your approval, and this editor cannot ask. Start the server as `talaria lsp --mode auto`, "
    "or go on in a terminal with `talaria run --session {session} continue`."
)


class Run:
    def __init__(self, job: Job, client: Client, documents: OpenDocuments, findings: Findings) -> None:
        self.job = job
        self.token = f"talaria-{uuid.uuid4().hex}"
        self._client = client
        self._documents = documents
        self._findings = findings
        self._progress = Progress(client, self.token, self._keep_mode)
        self._approver = MessageApprover(client, only_reads=job.action.only_reads)
        self._buffers = EditorBuffers(client, documents)
        self._session: Session | None = None
        self._is_cancelled = False
        self._corrections: list[asyncio.Task[None]] = []

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._session:
            self._session.cancel()

    def _keep_mode(self) -> None:
        """Trusting the folder brings in its mode. This runs before the model is first asked."""
        if self._session and self.job.action.only_reads:
            self._corrections.append(asyncio.create_task(self._session.configure(mode="plan")))

    async def carry_out(self, host: Host, defaults: MutableMapping[str, str]) -> None:
        try:
            async with self._progress.shown(self.job.title):
                session, ending = await self._work(host, defaults)
            name, argument = split_command(self.job.prompt)
            if name in OPTION_COMMANDS and argument:  # each action is a session, so it holds for later ones
                defaults[name] = getattr(session.options, name)
            await self._conclude(ending, session.id[:8], host.home.output(session.id))
        except EXPECTED_ERRORS as error:
            self._client.tell(str(error), MessageType.Error)
        except Exception as error:
            log.exception("An action failed unexpectedly")
            self._client.tell(str(unexpected_error(error)), MessageType.Error)

    async def _work(self, host: Host, defaults: Mapping[str, str]) -> tuple[Session, TurnResult]:
        door = Frontend(self._progress, self._approver, self._buffers, stays_between_turns=False)
        cwd, *others = map(str, self.job.folders)
        chosen = {**defaults, "mode": "plan"} if self.job.action.only_reads else defaults
        self._session = session = await host.create(lambda _: door, cwd, extra_roots=others, **chosen)
        try:
            turn = session.submit(self.job.prompt)
            if self._is_cancelled:
                session.cancel()
            return session, await turn.result()
        finally:
            await asyncio.gather(*self._corrections, return_exceptions=True)
            await host.close(session.id)

    async def _conclude(self, ending: TurnResult, session: str, folder: Path) -> None:
        """In one message, since each replaces the last in a status line."""
        kind, lead = self._trouble(ending, session) or (MessageType.Info, "")
        answer = ending.answer.strip() if ending.reason != "cancelled" else ""
        if self.job.action is Action.REVIEW and not lead:
            lead, answer = self._publish(answer)
        if len(answer) > _STATUS_CHARS or "\n" in answer:
            answer = await self._show_whole(answer, session, folder)
        if self.job.action is Action.WRITE_TESTS and kind == MessageType.Info:
            await self._show_tests(ending)
        said = " ".join(filter(None, [lead, answer, *self._describe_changes()])) or "The model said nothing."
        self._client.tell(f"{said} (session {session})", kind)

    def _trouble(self, ending: TurnResult, session: str) -> tuple[MessageType, str] | None:
        if ending.reason != "end_turn":
            kind = MessageType.Error if ending.error else MessageType.Warning
            return kind, f"{describe_ending(ending.reason)}. {ending.error or ''}".strip()
        if self.job.action.only_reads and ending.answer:
            return None
        if self._approver.could_not_ask:
            return MessageType.Warning, _CANNOT_ASK.format(session=session)
        statuses = {entry.status for entry in ending.entries if isinstance(entry, Result | Reported)}
        if "rejected" in statuses:
            return MessageType.Warning, "Stopped, because you rejected a call."
        if statuses & {"refused", "blocked"}:
            return MessageType.Warning, "A call was refused. The editor's LSP log says why."
        return None

    def _publish(self, answer: str) -> tuple[str, str]:
        """What to say about the findings, and the rest of the answer."""
        reviewed = self.job.document
        if (document := self._documents.get(reviewed.uri)) is None:
            return "The file was closed during its review.", answer
        findings, rest = read_findings(answer, reviewed.text)
        kept = self._findings.publish(findings, reviewed.text, document)
        if not findings:
            return "No findings." if answer and not rest else "", rest
        stale = f" Dropped {len(findings) - kept} whose lines have changed." * (kept < len(findings))
        return f"{kept} finding{'s' * (kept != 1)}.{stale}", rest

    async def _show_whole(self, answer: str, session: str, folder: Path) -> str:
        """Returns what is left to say."""
        self._client.record(answer)
        try:
            path = await asyncio.to_thread(save_answer, folder, self.job.title, answer, session)
        except OSError as error:
            log.warning("An answer could not be saved in %s: %s", folder, error)
            return answer
        if self.job.action is Action.EXPLAIN and await self._client.open(path):
            return "Explained."
        return f"{one_line(answer, _STATUS_CHARS)} The whole answer is in {path}"

    async def _show_tests(self, ending: TurnResult) -> None:
        cards = (entry.card for entry in ending.entries if isinstance(entry, Announced))
        written = (Path(diff.path) for card in cards for diff in card.diffs if diff.new)
        if path := next(
            (p for p in written if p in self._progress.changed and not self._documents.at(p)), None
        ):
            await self._client.open(path)

    def _describe_changes(self) -> list[str]:
        edited = self._buffers.edited
        on_disk = [path for path in self._progress.changed if path not in edited]
        stale = [path for path in on_disk if self._documents.at(path)]
        groups = {
            "Edited, not saved": sorted(edited),
            "Changed on disk": [path for path in on_disk if path not in stale],
            "Changed on disk, so reload": stale,
        }
        return [f"{lead}: {_name(paths)}." for lead, paths in groups.items() if paths]


def _name(paths: list[Path]) -> str:
    more = len(paths) - _MOST_NAMED
    return ", ".join(path.name for path in paths[:_MOST_NAMED]) + f" and {more} more" * (more > 0)

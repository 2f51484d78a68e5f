"""Events as ACP v2 session updates: messages have ids, terminals are the agent's, and diffs are patches."""

import base64
import json
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from acp_server.protocol.json_rpc import Json
from acp_server.v1.content import block_of, text_block
from acp_server.v1.peer import Client
from acp_server.v1.render import Change, Renderer, details_of
from agent.transcript import events
from agent.transcript.visible_text import spell_out
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, Diff, Part
from tools.base.diffs import unified_diff

_KEPT_OUTPUT_CHARS = 256_000


@dataclass(frozen=True)
class Progress:
    """How far a session's turn has been shown, which is further than the ledger has it."""

    stem: str
    speaking: str
    said: list[tuple[str, str]]
    output: dict[str, str]
    children: dict[str, "Progress"]


class RendererV2(Renderer):
    """Ids count from the latest prompt's, so that a replay gives each message the id that it had."""

    _NEW_CALL = "tool_call_update"

    def __init__(
        self, client: Client, session_id: str, show_change: Callable[[Change], None], stem: str
    ) -> None:
        super().__init__(client, session_id, show_change)
        self._stem = stem
        self._said: list[tuple[str, list[str]]] = []  # each message since the prompt: its kind and chunks
        self._output: dict[str, str] = {}  # of open terminals
        self._notices = 0
        self._speaking = ""  # the kind of message that a further chunk would add to

    def show_prompt(self, message_id: str, parts: Sequence[Part]) -> None:
        self._stem, self._speaking = message_id, ""
        self._said, self._notices = [], 0
        self._send("user_message", messageId=message_id, content=[block_of(part) for part in parts])

    def show(self, event: events.Event) -> None:
        match event:
            case events.ModelText(text):
                self._speak("agent_message", text)
            case events.ModelThought(text):
                self._speak("agent_thought", text)
            case events.DirectAnswer(text):
                self._speaking = ""
                self._speak("agent_message", text)
                self._speaking = ""
            case events.UserText(parts):  # to a subagent: the first session's come with their ids
                self.show_prompt(f"{self._stem}.{len(self._said) + 1}", parts)
            case events.CallShown() | events.Notice(lasting=True):
                self._speaking = ""
                super().show(event)
            case _:
                super().show(event)

    def progress(self, running: Collection[str] = ()) -> Progress:
        """`running` holds the ids of the subagents to include."""
        said = [(kind, "".join(chunks)) for kind, chunks in self._said]
        children = {
            key: child.progress()
            for key, child in self._children.items()
            if key in running and isinstance(child, RendererV2)
        }
        return Progress(self._stem, self._speaking, said, dict(self._output), children)

    def restore(self, progress: Progress) -> None:
        """Send again what a replay has just erased, and go on from there."""
        if progress.stem == self._stem:
            replayed, self._said = self.progress().said, []
            for index, (kind, text) in enumerate(progress.said):
                if replayed[index : index + 1] == [(kind, text)]:
                    self._said.append((kind, [text]))
                else:
                    self._speaking = ""
                    self._speak(kind, text)
            self._speaking = progress.speaking
        for call_id, text in progress.output.items():
            if call_id not in self._output:
                self._show_output(call_id, text)
        for key, of_child in progress.children.items():
            if isinstance(child := self._children.get(key), RendererV2):
                child.restore(of_child)

    def _speak(self, kind: str, text: str) -> None:
        """A message begins with an update that replaces, so that a replay doubles nothing."""
        if self._speaking != kind:
            self._speaking = kind
            self._said.append((kind, []))
            self._send(kind, messageId=f"{self._stem}.{len(self._said)}", content=[])
        self._said[-1][1].append(text)
        self._send(f"{kind}_chunk", messageId=f"{self._stem}.{len(self._said)}", content=text_block(text))

    def _of_child(self, child: events.Subagent) -> Renderer:
        return RendererV2(self._client, child.id, lambda _: None, child.run)

    def _announce(self, child: events.Subagent) -> None:
        super()._announce(child)
        self._client.update(child.id, "state_update", state="running")

    def _show_plan(self, entries: list[Json]) -> None:
        self._send("plan_update", plan={"type": "items", "planId": "plan", "entries": entries})

    def _details(self, card: Card) -> list[Json]:
        return patch_and_code(card)

    def _open_terminal(self, call_id: str, card: Card) -> Json:
        self._output.pop(call_id, None)
        command = spell_out(card.command or "")
        self._send("terminal_update", terminalId=call_id, command=command, cwd=card.cwd, output={"data": ""})
        return {}

    def _write_terminal(self, call_id: str, text: str) -> None:
        self._output[call_id] = (self._output.get(call_id, "") + text)[-_KEPT_OUTPUT_CHARS:]
        # The text came through a pipe, where nothing adds the carriage returns that a terminal needs.
        data = text.replace("\r\n", "\n").replace("\n", "\r\n").encode(errors="replace")
        self._send("terminal_output_chunk", terminalId=call_id, data=base64.b64encode(data).decode())

    def _close_terminal(self, call_id: str, exit_code: int | None) -> Json:
        self._output.pop(call_id, None)
        status: Json = {"exitCode": exit_code}
        if exit_code is not None and exit_code < 0:
            with suppress(ValueError):
                status = {"signal": signal.Signals(-exit_code).name}
        self._send("terminal_update", terminalId=call_id, exitStatus=status)
        return {}

    def _notice_id(self, *, as_card: bool) -> str:
        self._notices += 1
        return f"notice-{self._stem}.{self._notices}"

    def _last_status(self, result: Result) -> str:
        return "cancelled" if result.status in ("cancelled", "skipped") else super()._last_status(result)


def patch_and_code(card: Card) -> list[Json]:
    code = details_of(card.model_copy(update={"diffs": ()}))
    if not card.diffs:
        return code
    changes = [{"operation": _operation(diff), "path": diff.path} for diff in card.diffs]
    patch = {"format": "git_patch", "text": "".join(map(_patch, card.diffs))}
    return [{"type": "diff", "changes": changes, "patch": patch}, *code]


def _operation(diff: Diff) -> str:
    return "delete" if diff.new is None else "add" if diff.old is None else "modify"


def _patch(diff: Diff) -> str:
    quoted = json.dumps(diff.path, ensure_ascii=False)
    name = diff.path if quoted[1:-1] == diff.path else quoted
    operation = _operation(diff)
    lines = [f"diff --git {name} {name}"]
    if operation != "modify":
        lines.append(f"{'new' if operation == 'add' else 'deleted'} file mode 100644")
    if hunks := unified_diff(diff.old or "", diff.new or "", skipped=diff.skipped):
        old, new = ("/dev/null" if text is None else name for text in (diff.old, diff.new))
        lines += [f"--- {old}", f"+++ {new}", hunks]
    return "\n".join(lines) + "\n"

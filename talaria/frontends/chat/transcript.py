"""What the updates of one session add up to."""

import re
from dataclasses import dataclass, field
from typing import Any

from textual.strip import Strip

from talaria.frontends.chat.markdown_render import Prose

Json = dict[str, Any]

KEPT_OUTPUT_CHARS = 60_000
_FENCED = re.compile(r"(`{3,})\w*\n(.*)\n\1", re.DOTALL)


@dataclass(eq=False, kw_only=True)
class Block:
    is_unfolded: bool = False
    drawn: tuple[int, list[Strip]] | None = None  # a width, and the lines at that width, until it changes


@dataclass(eq=False)
class Prompt(Block):
    text: str = ""
    attached: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Speech(Block):
    text: str = ""
    prose: Prose = field(default_factory=Prose)


@dataclass(eq=False)
class Thought(Block):
    text: str = ""


@dataclass(eq=False)
class Notice(Block):
    severity: str
    title: str
    detail: str = ""


@dataclass(eq=False)
class Call(Block):
    title: str = ""
    kind: str = "other"
    status: str = "pending"
    content: list[Json] = field(default_factory=list)
    output: str = ""
    is_cut: bool = False  # the start of the output is dropped
    ending: str = ""  # of a command that failed

    def take(self, update: Json) -> None:
        for name in ("title", "kind", "status", "content"):
            if update.get(name) is not None:
                setattr(self, name, update[name])
        meta = update.get("_meta") or {}
        if written := meta.get("terminal_output"):
            output = self.output + written["data"]
            self.output = output[-KEPT_OUTPUT_CHARS:]
            self.is_cut |= len(output) > KEPT_OUTPUT_CHARS
        if ended := meta.get("terminal_exit"):
            self.ending = (
                f"exit {ended['exit_code']}" if ended.get("exit_code") else ended.get("signal") or ""
            )


@dataclass(eq=False)
class Proposal(Block):
    """A call that waits for approval, of which nothing is left out."""

    call: Json


@dataclass(eq=False)
class Subagent(Block):
    transcript: "Transcript"
    name: str = ""
    goal: str = ""
    state: str = "running"  # or requires_action, or why it stopped
    error: str = ""

    def take(self, update: Json) -> None:
        self.name, self.goal = update.get("title") or self.name, update.get("description") or self.goal
        if state := update.get("state"):
            self.state = state.get("stopReason") or state["state"]
            self.error = (state.get("error") or {}).get("message", "")


class Transcript:
    def __init__(self, session_id: str = "", cwd: str = "", parent: "Transcript | None" = None) -> None:
        self.id = session_id
        self.cwd = cwd
        self.title = ""
        self.blocks: list[Block] = []
        self.plan: list[Json] = []
        self.usage: Json = {}
        self.cost: Json = {"usd": 0, "isWhole": True}
        self.options: dict[str, Json] = {}
        self.commands: list[Json] = []
        self.is_running = False
        self.version = 0  # goes up with every change
        self._parent = parent
        self._calls: dict[str, Call] = {}
        self._subagents: dict[str, Subagent] = parent._subagents if parent else {}  # at every depth
        self._flowing: Block | None = None  # what the next chunk of its kind would go on with

    @property
    def has_running_subagent(self) -> bool:
        return any(each.state in ("running", "requires_action") for each in self._subagents.values())

    @property
    def last_words(self) -> str:
        """What the agent said last, if that was after the last prompt."""
        said = next((block for block in reversed(self.blocks) if isinstance(block, Speech | Prompt)), None)
        return said.text if isinstance(said, Speech) else ""

    def of(self, session_id: str) -> "Transcript | None":
        """This one, or that of one of its subagents."""
        if session_id == self.id:
            return self
        return subagent.transcript if (subagent := self._subagents.get(session_id)) else None

    def option(self, name: str) -> str:
        return str(self.options.get(name, {}).get("currentValue", ""))

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self._flowing = None
        self.touch()

    def add_aside(self, block: Block) -> None:
        """A reply that is being streamed goes on above it, in one piece."""
        self.blocks.append(block)
        self.touch()

    def touch(self, block: Block | None = None) -> None:
        self.version += 1
        if block:
            block.drawn = None
        if self._parent:
            self._parent.touch(self._subagents[self.id])

    def end_message(self) -> None:
        self._flowing = None

    def take_options(self, holder: Json) -> None:
        self.options |= {option["id"]: option for option in holder.get("configOptions") or ()}
        self.touch()

    def take(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "user_message_chunk":
                self._take_prompt(update["content"])
            case "agent_message_chunk":
                self._take_words(Speech, update["content"].get("text", ""))
            case "agent_thought_chunk":
                self._take_words(Thought, update["content"].get("text", ""))
            case "tool_call" | "tool_call_update":
                self._take_call(update)
            case "subagent_update":
                self._take_subagent(update)
            case "notice":
                add = self.add_aside if update["severity"] == "info" else self.add
                add(Notice(update["severity"], update["title"], update.get("description") or ""))
            case "plan":
                self.plan = update["entries"]
            case "usage_update":
                self.usage = update
            case "session_info_update":
                self.title = update.get("title") or self.title
            case "available_commands_update":
                self.commands = update["availableCommands"]
            case "config_option_update":
                self.take_options(update)
        self.touch()

    def _take_prompt(self, content: Json) -> None:
        prompt = self._flowing
        if not isinstance(prompt, Prompt) or (prompt.text and content["type"] == "text"):
            self.add(prompt := Prompt())
        if content["type"] == "text":
            prompt.text = content["text"]
        else:
            prompt.attached.append(
                content.get("name") or content.get("resource", {}).get("uri") or content["type"]
            )
        self._flowing = prompt
        self.touch(prompt)

    def _take_words(self, kind: type[Speech | Thought], text: str) -> None:
        block = self._flowing
        if not isinstance(block, kind):
            self.add(block := kind())
        block.text += text
        self._flowing = block
        self.touch(block)

    def _take_call(self, update: Json) -> None:
        if update["sessionUpdate"] == "tool_call":  # some providers use an id again in a later reply
            self._calls[update["toolCallId"]] = Call()
            self.add(self._calls[update["toolCallId"]])
        if call := self._calls.get(update["toolCallId"]):
            call.take(update)
            if update["toolCallId"].startswith("notice-") and call.status == "completed":
                call.status = "noted"  # it is no call, and may be bad news
            self.touch(call)

    def _take_subagent(self, update: Json) -> None:
        child = update["sessionId"]
        if child not in self._subagents:
            self._subagents[child] = Subagent(Transcript(child, update.get("cwd") or self.cwd, self))
            self.add(self._subagents[child])
        self._subagents[child].take(update)
        self.touch(self._subagents[child])


def unfenced(markdown: str) -> str | None:
    """The text of what is one code block and no more."""
    return match[2] if (match := _FENCED.fullmatch(markdown)) else None

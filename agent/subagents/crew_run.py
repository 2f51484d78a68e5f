"""Runs a crew as one turn. Its place is in the ledger, so that it can go on from its last finished step."""

import re
import uuid
from dataclasses import dataclass, field

from agent.base.errors import AgentError
from agent.config.roles import Crew, Role
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.subagents.manager import SubagentManager
from agent.subagents.reports import as_earlier, role_of
from agent.subagents.tasks import SubagentTask
from agent.transcript.history import History
from agent.transcript.journal import Journal
from agent.transcript.prompt_parts import parts_for_model
from sessions.ledger.entries import Answered, Crewed, Delegated, Entry, Note, Prompt, Reported, Said
from sessions.ledger.values import Resource, StopReason, Text

RESUME = "resume"

_GO_ON = "You were stopped before you had finished. Check how things stand, and finish your step."
_MEANS_GO_ON = re.compile(r"(?i)\W*(please\W+)?(continue|resume|go on|carry on)\W*")
_ROUTE = "Choose the specialists that this request needs, and no more:"
_SYNTHESISE = "Join the specialists' answers into one answer for the user. Say where they disagree."


class _HaltedError(Exception):
    def __init__(self, report: Reported) -> None:
        self.report = report


def unfinished_crew(history: History) -> tuple[Crewed, list[Entry]] | None:
    """The latest crew on this branch if it has not finished, and all since it first began."""
    begun: tuple[Crewed, list[Entry]] | None = None
    for stored in (each for each in history.branch if each.seq > history.imported):
        if isinstance(entry := stored.entry, Crewed) and not (begun and entry.run == begun[0].run):
            begun = entry, []
        elif isinstance(entry, Crewed) and entry.is_done:
            begun = None
        elif begun:
            begun[1].append(entry)
    return begun


def requested_crew(prompt: Prompt, history: History) -> Crewed | None:
    """The crew that `prompt` starts or resumes. Raises AgentError if it asks for one and names none."""
    if not prompt.crew and not _MEANS_GO_ON.fullmatch(prompt.text()[:100]):
        return None
    name, objective = (*prompt.crew.split(None, 1), "", "")[:2]
    crew, since = unfinished_crew(history) or (None, [])
    if not prompt.crew:  # which counts only right after the crew's turn
        prompts = [e for e in since if isinstance(e, Prompt | Crewed) and not getattr(e, "local", False)]
        return crew if len(prompts) < 2 or isinstance(prompts[-2], Crewed) else None
    if crew and name.lower() in (RESUME, crew.name) and objective in ("", crew.objective):
        return crew
    if not objective:
        raise AgentError("No such crew is unfinished. Start one with /crew NAME objective; /crew lists them.")
    return Crewed(run=f"crew-{uuid.uuid4().hex[:9]}", name=name.lower(), objective=objective)


@dataclass
class CrewRun:
    crew: Crew
    begun: Crewed
    journal: Journal
    family: SubagentManager
    calls: ToolCallRunner
    prompt: Prompt
    _results: dict[str, Reported] = field(default_factory=dict)  # of the steps that are done, in order
    _past: dict[str, tuple[Delegated, Reported | None]] = field(default_factory=dict)  # each one's last run
    _files: dict[str, set[str]] = field(default_factory=dict)  # that a step changed before it was stopped

    async def run(self) -> StopReason:
        await self.family.collect_background_reports(
            self.calls, besides=self.journal.history.in_turn(Delegated)
        )
        await self.journal.record(self.begun)
        for entry in (unfinished_crew(self.journal.history) or (None, []))[1]:
            if isinstance(entry, Delegated) and entry.call_id == self.begun.run:
                self._past[entry.name] = entry, None
            elif isinstance(entry, Reported) and entry.call_id == self.begun.run and entry.name in self._past:
                self._past[entry.name] = self._past[entry.name][0], entry
                self._files.setdefault(entry.name, set()).update(() if entry.is_merge_owed else entry.files)
        try:
            last = await (self._route() if self.crew.specialists else self._in_order())
        except _HaltedError as halt:
            return await self._halt(halt.report)
        note = Note(text=f"The crew {self.crew.name} did that, and the user was given this:\n{last.result}")
        await self.journal.record(
            self.begun.model_copy(update={"is_done": True}), note, Said(text=last.result)
        )
        return "end_turn"

    async def _in_order(self) -> Reported:
        for step in self.crew.steps:
            await self._stage([step])
        return self._results[self.crew.steps[-1].name]

    async def _route(self) -> Reported:
        from agent.runtime.result_validation import parse_result

        (router, synthesis), specialists = self.crew.steps, self.crew.specialists
        choice = {"type": "array", "minItems": 1, "items": {"enum": [each.name for each in specialists]}}
        schema = {"type": "object", "properties": {"specialists": choice}, "required": ["specialists"]}
        menu = [_ROUTE, *(f"- {each.name}: {each.description}" for each in specialists), router.prompt]
        await self._stage(
            [router.model_copy(update={"prompt": "\n".join(menu).strip(), "result_schema": schema})]
        )
        chosen = parse_result(self._results[router.name].result)["specialists"]
        await self._stage([each for each in specialists if each.name in chosen])
        await self._stage([synthesis.model_copy(update={"prompt": synthesis.prompt or _SYNTHESISE})])
        return self._results[synthesis.name]

    async def _stage(self, roles: list[Role]) -> None:
        results = [f'<result step="{r.name}">\n{self._outcome(r)}\n</result>' for r in self._results.values()]
        # A file is named in the objective, and a step can read it. What has no path must be passed on.
        data = [part for part in self.prompt.parts if isinstance(part, Resource) and not part.path]
        texts = [part.text for part in parts_for_model(Prompt(parts=tuple(data))) if isinstance(part, Text)]
        parts = [f"Objective: {self.begun.objective}", *texts, self.crew.prompt, *results]
        goal = "\n\n".join(filter(None, parts))
        tasks, reports = [], []
        for role in roles:
            start, report = self._past.get(role.name, (None, None))
            if start and _essence(role_of(start)) != _essence(role):  # the crew was edited
                start = None
            if start and report and report.status == "done":
                reports.append(await self._reuse(start, report))
            elif start in self.journal.history.in_turn(Delegated) and not _was_stopped(report):
                tasks.append(SubagentTask(goal, role, name=role.name, begun=start))
            else:
                earlier = start if start and await self.family.can_go_on(start) else None
                tasks.append(SubagentTask(_GO_ON if earlier else goal, role, earlier, role.name))
        if tasks:
            self._past.clear()  # what later steps did rests on other results
            outcomes = await self.family.run(tasks, self.begun.run, self.calls)
            reports += [report for report in outcomes if isinstance(report, Reported)]
        if failed := next((r for r in reports if r.status != "done" or r.is_merge_owed), None):
            raise _HaltedError(failed)
        self._results |= {report.name: report for report in reports}

    async def _reuse(self, start: Delegated, report: Reported) -> Reported:
        """The last turn's receipt is to have every step. Its cost is in the turn that paid it."""
        if any(stored.entry == report for stored in self.journal.history.open_turn()):
            return report
        if report.is_merge_owed:
            return await self.family.merge_again(start, self.calls)
        await self.journal.record(as_earlier(report))
        return report

    def _outcome(self, report: Reported) -> str:
        files = sorted({*report.files, *self._files.get(report.name, ())})
        changed = f"\n\nChanged: {', '.join(files[:50])}. {report.merge}" * bool(files)
        return (report.result + changed).strip().replace("</result>", "</ result>")

    async def _halt(self, report: Reported) -> StopReason:
        how = (
            "its changes are not merged." if report.status == "done" else f"{report.status}. {report.detail}"
        )
        why = f"The crew {self.crew.name} stopped at its step {report.name}: {how}"
        text = f"{why.strip()} `/crew {RESUME}` goes on from there."
        await self.journal.record(Note(text=why))
        answers = (s.entry for s in self.journal.history.open_turn() if isinstance(s.entry, Answered))
        is_declined = report.status == "done" and any(answer.choice == "reject" for answer in answers)
        if is_declined or report.status in ("rejected", "cancelled"):
            await self.journal.record(Said(text=text))
            return "cancelled"
        raise AgentError(text)


def _was_stopped(report: Reported | None) -> bool:
    """From outside, as when its worker was."""
    return report is not None and report.status in ("cancelled", "interrupted")


def _essence(role: Role) -> tuple[object, ...]:
    """A step with another model or higher limits is still the same step."""
    return role.prompt, role.tools, role.result_schema

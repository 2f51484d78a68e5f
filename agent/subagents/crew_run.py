"""Runs a crew as one turn. Its progress is in the ledger, so it can go on from its last finished step."""

from dataclasses import dataclass, field

from agent.base.errors import AgentError
from agent.config.roles import Crew, Role
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.subagents.crew_progress import RESUME, unfinished_crew
from agent.subagents.manager import SubagentManager
from agent.subagents.reports import as_already_counted, stored_role
from agent.subagents.tasks import SubagentTask
from agent.transcript.journal import Journal
from agent.transcript.prompt_parts import parts_for_model
from sessions.ledger.entries import Answered, Crewed, Delegated, Note, Prompt, Reported, Said
from sessions.ledger.values import Resource, StopReason, Text

_RESUMED_STEP_GOAL = "You were stopped before you had finished. Check how things stand, and finish your step."
_ROUTER_PROMPT = "Choose the specialists that this request needs, and no more:"
_SYNTHESIS_PROMPT = "Join the specialists' answers into one answer for the user. Say where they disagree."
_MAX_LISTED_FILES = 50


class _StepFailedError(Exception):
    """A step did not finish, or its changes were not merged, so the crew cannot go on."""

    def __init__(self, report: Reported) -> None:
        self.report = report


@dataclass
class _EarlierStepRun:
    """The last run of a step before the crew was resumed."""

    start: Delegated
    report: Reported | None = None

    @property
    def was_stopped(self) -> bool:
        """Whether it was stopped from outside, as when the worker of its job was."""
        return self.report is not None and self.report.status in ("cancelled", "interrupted")


@dataclass
class CrewRun:
    """One turn of a crew. Each step is a subagent, and is given the results of the steps before it."""

    crew: Crew
    start: Crewed
    journal: Journal
    subagents: SubagentManager
    call_runner: ToolCallRunner
    prompt: Prompt
    # Each of these has a step's name as its key.
    _finished_steps: dict[str, Reported] = field(default_factory=dict)
    _earlier_runs: dict[str, _EarlierStepRun] = field(default_factory=dict)
    _files_changed_earlier: dict[str, set[str]] = field(default_factory=dict)

    async def run(self) -> StopReason:
        """Run the steps that are not yet done, and give the user the last one's result."""
        started_in_this_turn = self.journal.history.in_turn(Delegated)
        await self.subagents.collect_background_reports(self.call_runner, besides=started_in_this_turn)
        await self.journal.record(self.start)
        self._load_earlier_runs()

        try:
            if self.crew.specialists:
                last_report = await self._run_with_router()
            else:
                last_report = await self._run_steps_in_order()
        except _StepFailedError as error:
            return await self._end_early(error.report)

        answer = last_report.result
        note = Note(text=f"The crew {self.crew.name} did that, and the user was given this:\n{answer}")
        await self.journal.record(self.start.model_copy(update={"is_done": True}), note, Said(text=answer))
        return "end_turn"

    def _load_earlier_runs(self) -> None:
        """Find out from the session's entries what each step did before the crew was resumed."""
        progress = unfinished_crew(self.journal.history)
        if progress is None:
            return
        for entry in progress.later_entries:
            if not isinstance(entry, Delegated | Reported) or entry.call_id != self.start.run:
                continue
            if isinstance(entry, Delegated):
                self._earlier_runs[entry.name] = _EarlierStepRun(entry)
            elif entry.name in self._earlier_runs:
                self._earlier_runs[entry.name].report = entry
                if not entry.is_merge_owed:
                    self._files_changed_earlier.setdefault(entry.name, set()).update(entry.files)

    async def _run_steps_in_order(self) -> Reported:
        for step in self.crew.steps:
            await self._run_stage([step])
        return self._finished_steps[self.crew.steps[-1].name]

    async def _run_with_router(self) -> Reported:
        """Have the router choose specialists, run those side by side, and have their answers joined."""
        from agent.runtime.result_validation import parse_result

        router, synthesis = self.crew.steps
        specialists = self.crew.specialists
        await self._run_stage([_with_menu(router, specialists)])

        chosen_names = parse_result(self._finished_steps[router.name].result)["specialists"]
        await self._run_stage([specialist for specialist in specialists if specialist.name in chosen_names])

        synthesis = synthesis.model_copy(update={"prompt": synthesis.prompt or _SYNTHESIS_PROMPT})
        await self._run_stage([synthesis])
        return self._finished_steps[synthesis.name]

    async def _run_stage(self, steps: list[Role]) -> None:
        """Run steps side by side, skipping those that an earlier turn finished. Raises _StepFailedError."""
        goal = self._goal_for_next_stage()
        tasks = []
        reports = []
        for step in steps:
            earlier = self._earlier_run_of(step)
            if earlier and earlier.report and earlier.report.status == "done":
                reports.append(await self._reuse_report(earlier.start, earlier.report))
            else:
                tasks.append(await self._task_for(step, goal, earlier))

        if tasks:
            self._earlier_runs.clear()  # What later steps did rests on results that are now being replaced.
            outcomes = await self.subagents.run(tasks, self.start.run, self.call_runner)
            reports += [outcome for outcome in outcomes if isinstance(outcome, Reported)]

        for report in reports:
            if report.status != "done" or report.is_merge_owed:
                raise _StepFailedError(report)
        self._finished_steps |= {report.name: report for report in reports}

    def _goal_for_next_stage(self) -> str:
        """The objective, the prompt's attachments, the crew's instructions and the results so far."""
        # A step can read a file that the objective names. An attachment without a path must be passed on.
        attachments = tuple(
            part for part in self.prompt.parts if isinstance(part, Resource) and not part.path
        )
        attachment_parts = parts_for_model(Prompt(parts=attachments))
        sections = [
            f"Objective: {self.start.objective}",
            *(part.text for part in attachment_parts if isinstance(part, Text)),
            self.crew.prompt,
            *map(self._describe_result, self._finished_steps.values()),
        ]
        return "\n\n".join(filter(None, sections))

    def _describe_result(self, report: Reported) -> str:
        """A finished step's result and changed files, in a <result> element for the later steps."""
        text = report.result
        files = sorted({*report.files, *self._files_changed_earlier.get(report.name, ())})
        if files:
            text += f"\n\nChanged: {', '.join(files[:_MAX_LISTED_FILES])}. {report.merge}"
        text = text.strip().replace("</result>", "</ result>")
        return f'<result step="{report.name}">\n{text}\n</result>'

    def _earlier_run_of(self, step: Role) -> _EarlierStepRun | None:
        """The step's earlier run, unless the step has been edited in the crew's file since."""
        earlier = self._earlier_runs.get(step.name)
        if earlier and _is_same_step(stored_role(earlier.start), step):
            return earlier
        return None

    async def _task_for(self, step: Role, goal: str, earlier: _EarlierStepRun | None) -> SubagentTask:
        """The task for a step that is not done. It continues the earlier run where that is possible."""
        if earlier is None:
            return SubagentTask(goal, step, name=step.name)

        began_in_this_turn = earlier.start in self.journal.history.in_turn(Delegated)
        if began_in_this_turn and not earlier.was_stopped:
            return SubagentTask(goal, step, name=step.name, stored_start=earlier.start)
        if await self.subagents.can_resume(earlier.start):
            return SubagentTask(_RESUMED_STEP_GOAL, step, name=step.name, follows_up=earlier.start)
        return SubagentTask(goal, step, name=step.name)

    async def _reuse_report(self, start: Delegated, report: Reported) -> Reported:
        """Repeat a finished step's report in this turn, so that the last turn's receipt has every step.

        The step's cost stays in the turn that paid it. A merge that is still owed is tried again.
        """
        if any(stored.entry == report for stored in self.journal.history.open_turn()):
            return report
        if report.is_merge_owed:
            return await self.subagents.collect(start, self.call_runner)
        await self.journal.record(as_already_counted(report))
        return report

    async def _end_early(self, report: Reported) -> StopReason:
        """Say at which step the crew stopped. Raises AgentError, unless it was the user who stopped it."""
        is_only_unmerged = report.status == "done"
        cause = "its changes are not merged." if is_only_unmerged else f"{report.status}. {report.detail}"
        explanation = f"The crew {self.crew.name} stopped at its step {report.name}: {cause}"
        await self.journal.record(Note(text=explanation))

        message = f"{explanation.strip()} `/crew {RESUME}` goes on from there."
        was_merge_rejected = is_only_unmerged and self._user_rejected_a_call()
        if was_merge_rejected or report.status in ("rejected", "cancelled"):
            await self.journal.record(Said(text=message))
            return "cancelled"
        raise AgentError(message)

    def _user_rejected_a_call(self) -> bool:
        entries = (stored.entry for stored in self.journal.history.open_turn())
        return any(isinstance(entry, Answered) and entry.choice == "reject" for entry in entries)


def _with_menu(router: Role, specialists: tuple[Role, ...]) -> Role:
    """The router, with a prompt that lists the specialists and a schema that makes it name one or more."""
    menu = [f"- {specialist.name}: {specialist.description}" for specialist in specialists]
    prompt = "\n".join([_ROUTER_PROMPT, *menu, router.prompt]).strip()

    names = [specialist.name for specialist in specialists]
    choice = {"type": "array", "minItems": 1, "items": {"enum": names}}
    schema = {"type": "object", "properties": {"specialists": choice}, "required": ["specialists"]}
    return router.model_copy(update={"prompt": prompt, "result_schema": schema})


def _is_same_step(old: Role, new: Role) -> bool:
    """Whether two definitions ask for the same work. Another model or higher limits make no difference."""
    return old.prompt == new.prompt and old.tools == new.tools and old.result_schema == new.result_schema

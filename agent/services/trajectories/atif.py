"""Harbor's Agent Trajectory Interchange Format, as its RFC 0001 defines it."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import metadata
from typing import Any

from agent.services.trajectories.entries import Course
from agent.transcript.conversation import well_formed_call
from agent.transcript.prompt_parts import parts_for_model
from sessions.ledger import entries
from sessions.ledger.entries import Entry, Reply, usage_of
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import Image, Text, ToolCall, Usage, is_priced, total_usage

Json = dict[str, Any]

_CLEARED = "The conversation before this point was cleared."
_REFUSED = "The last turn was refused, and is left out from here on."


def as_atif(course: Course) -> Json:
    record, made = course.record, [stored.entry for stored in course.branch]
    setup = next((entry for entry in made if isinstance(entry, entries.Setup)), None)
    steps = _Steps(course, setup.system if setup else "")
    tools = {t.name: t for e in made if isinstance(e, entries.Setup | entries.Retooled) for t in e.tools}
    return _present(
        schema_version="ATIF-v1.8",
        session_id=record.id,
        trajectory_id=record.id,
        agent=_present(
            name="talaria",
            version=_version(),
            model_name=record.options.model,
            tool_definitions=[{"type": "function", "function": tool.model_dump()} for tool in tools.values()],
            extra=_present(role=record.options.role, mode=record.options.mode),
        ),
        steps=steps.steps,
        final_metrics={**_totals(list(_usages(course))), "total_steps": len(steps.steps)},
        extra=_present(stop_reason=steps.stop_reason),
        subagent_trajectories=[as_atif(child) for child in course.children.values()],
    )


class _Steps:
    def __init__(self, course: Course, system: str) -> None:
        self.steps: list[Json] = []
        self.stop_reason: str | None = None  # of the last turn that was no slash command, if it has ended
        self._children = course.children
        self._time = course.branch[0].time if course.branch else course.record.created
        self._results: dict[str, Json] = {}  # by their calls' ids; filled in as the entries come
        self._draft: list[entries.Streamed] = []
        self._is_local = self._is_crew_done = False
        self._add("system", system, kind="system_prompt")
        for stored in course.branch:
            self._take(stored)
        self._add_draft()

    def _take(self, stored: StoredEntry) -> None:
        self._time = stored.time
        match entry := stored.entry:
            case entries.Prompt(local=True) | entries.Prompt(withdrawn=True):
                self._is_local = True
            case entries.Prompt():
                self.stop_reason, self._is_local = None, False
                self._add("user", _text(parts_for_model(entry)), kind="steering" if entry.steering else None)
            case entries.Note() if not self._is_crew_done:  # that one repeats the crew's answer
                self._tell(entry.text)
            case entries.Configured():
                self._tell(entry.note)
            case entries.Streamed():
                self._draft.append(entry)
            case Reply():
                self._draft = []
                self._add_reply(entry)
            case entries.Subcall() | entries.Result() | entries.Delegated():
                self._observe(entry)
            case entries.Crewed():
                self._is_crew_done = entry.is_done
            case entries.Said() if self._is_crew_done:
                self._add("agent", entry.text, kind="crew")["llm_call_count"] = 0
            case entries.Compacted():
                self._add_compaction(entry)
            case entries.Cleared():
                self._add("system", _CLEARED, kind="cleared", **_context("pruning", "replace"))
            case entries.TurnEnded():
                self._end_turn(entry)

    def _add(self, source: str, message: str, **extra: object) -> Json:
        step = {"step_id": len(self.steps) + 1, "timestamp": self._time, "source": source, "message": message}
        self.steps.append(step | _present(extra=_present(**extra)))
        return self.steps[-1]

    def _tell(self, note: str) -> None:
        if note:
            self._add("system", note, kind="note")

    def _add_reply(self, reply: Reply) -> None:
        finish = "cut" if reply.is_cut else None if reply.finish == "stop" else reply.finish
        results = [{"source_call_id": call.id, "extra": {"status": "pending"}} for call in reply.calls]
        self._results.update(zip((call.id for call in reply.calls), results, strict=True))
        self._add("agent", reply.text, finish=finish).update(
            _present(
                model_name=reply.model or None,
                reasoning_content=reply.thought or None,
                tool_calls=list(map(_call, reply.calls)),
                observation=_present(results=results),
                metrics=_metrics(reply.usage) if reply.usage else None,
                llm_call_count=1,
            )
        )

    def _add_draft(self) -> None:
        if draft := self._draft:
            text, thought = "".join(each.text for each in draft), "".join(each.thought for each in draft)
            self._add_reply(Reply(model="", text=text, thought=thought, is_cut=True))
            self._draft = []

    def _observe(self, entry: entries.Subcall | entries.Result | entries.Delegated) -> None:
        match entry:
            case entries.Subcall() if entry.within in self._results:
                result = self._results[entry.call.id] = {"extra": {"status": "pending"}}
                subcalls = self._results[entry.within]["extra"].setdefault("subcalls", [])
                subcalls.append({**_call(entry.call), "result": result})
            case entries.Result() if entry.call_id in self._results:
                result = self._results[entry.call_id]
                result["content"] = _text([Text(text=entry.text), *entry.images])
                result["extra"] |= _present(status=entry.status, exit_code=entry.exit_code)
            case entries.Delegated():
                if (owner := self._results.get(entry.call_id)) is None:
                    step = self._add("system", f"The crew's step {entry.name} begins.", kind="crew")
                    step["observation"] = {"results": [owner := {}]}
                if entry.child in self._children:
                    reference = {"trajectory_id": entry.child, "extra": {"name": entry.name}}
                    owner.setdefault("subagent_trajectory_ref", []).append(reference)

    def _add_compaction(self, entry: entries.Compacted) -> None:
        is_summary = entry.method == "summary"
        boundary = "replace" if is_summary and not entry.kept else "truncate"  # to replace is to keep nothing
        context = _context("compaction" if is_summary else "pruning", boundary)
        step = self._add(
            "system", entry.reason, kind="compaction", method=entry.method, kept=entry.kept, **context
        )
        if entry.parts:
            step["observation"] = {"results": [{"content": _text(entry.parts)}]}

    def _end_turn(self, ending: entries.TurnEnded) -> None:
        self._add_draft()
        if ending.reason == "refusal":
            self._add("system", _REFUSED, kind="refused", **_context("pruning", "truncate"))
        else:
            self._tell(ending.note)
        if not self._is_local and self.stop_reason is None:
            self.stop_reason = ending.reason
        self._is_local = self._is_crew_done = False


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _context(kind: str, boundary: str) -> Json:
    return {"context_management": {"type": kind, "boundary": boundary}}


def _text(parts: Sequence[Text | Image]) -> str:
    """ATIF takes an image only as a file beside it, and a secret in one could not be masked."""
    return "\n\n".join(p.text if isinstance(p, Text) else f"[image: {p.mime_type}]" for p in parts)


def _call(call: ToolCall) -> Json:
    arguments = well_formed_call(call).arguments
    fields = {"tool_call_id": call.id, "function_name": call.name, "arguments": json.loads(arguments)}
    is_malformed = arguments != call.arguments and call.arguments.strip()
    return fields | ({"extra": {"malformed_arguments": call.arguments}} if is_malformed else {})


def _metrics(usage: Usage) -> Json:
    return _present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost_usd,
        extra=_present(cache_creation_input_tokens=usage.cache_write_tokens),
    )


def _usages(course: Course) -> Iterator[Usage]:
    def is_embedded(entry: Entry) -> bool:
        return isinstance(entry, entries.Reported) and entry.child in course.children

    yield from filter(None, (usage_of(s.entry) for s in course.branch if not is_embedded(s.entry)))
    for child in course.children.values():
        yield from _usages(child)


def _totals(usages: Sequence[Usage]) -> Json:
    if not (total := total_usage(usages)):
        return {}
    return _present(
        total_prompt_tokens=total.input_tokens,
        total_completion_tokens=total.output_tokens,
        total_cached_tokens=total.cached_tokens,
        total_cost_usd=total.cost_usd if all(map(is_priced, usages)) else None,
    )


@cache
def _version() -> str:
    try:
        return metadata.version("talaria-acp")
    except metadata.PackageNotFoundError:
        return "unknown"

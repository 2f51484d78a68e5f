"""The lines around the transcript: the title, the plan, what waits its turn, and the status."""

from pathlib import Path

from rich.text import Text

from agent.models.scripted import is_scripted
from talaria.frontends.chat.client import Client
from talaria.frontends.chat.lines import ACCENT, BAD, GOOD, MUTED, WARNING, clickable, one_line
from talaria.frontends.chat.transcript import Json, Transcript
from talaria.frontends.chat.voice import Talk

_STEPS = {"completed": ("✓", GOOD, MUTED), "in_progress": ("●", ACCENT, "bold"), "pending": ("○", MUTED, "")}
_MOST_QUEUED = 3
_LEAST_LEFT = 6  # cells, which the mode fits in
_VOICE = {
    "recording": ("● Recording: ^R ends, Esc drops", BAD),
    "transcribing": ("● Transcribing: Esc drops", ACCENT),
    "speaking": ("● Speaking: Esc stops", ACCENT),
}


def short_path(path: str) -> str:
    return str("~" / Path(path).relative_to(Path.home())) if Path(path).is_relative_to(Path.home()) else path


def title_bar(client: Client, width: int) -> Text:
    transcript, folder = client.transcript, short_path(client.transcript.cwd)
    folder = folder if len(folder) <= width // 3 else f"…{folder[-(width // 3) :]}"
    place = f"{folder} · attached" if client.address else folder
    title = clickable(one_line(transcript.title or "New session", "bold"), "app.command('sessions')")
    return _spread(title, one_line(place, MUTED), width)


def plan_bar(client: Client, most: int) -> Text:
    """At most `most` steps, around the first that is not done, and then the prompts that wait."""
    plan, rows = client.transcript.plan, []
    undone = [place for place, step in enumerate(plan) if step["status"] != "completed"]
    if undone or (plan and client.transcript.is_running):
        first = max(min((undone or [len(plan)])[0] - 1, len(plan) - most), 0)
        rows.append(one_line(f"Plan: {len(plan) - len(undone)} of {len(plan)} done", MUTED))
        rows += map(_step, plan[first : first + most])
    queued = client.queued
    rows += [one_line(f"Queued: {text[:500]}", MUTED) for text in queued[:_MOST_QUEUED]]
    if len(queued) > _MOST_QUEUED:
        rows.append(one_line(f"and {len(queued) - _MOST_QUEUED} more", MUTED))
    return Text("\n").join(rows)


def status_bar(client: Client, talk: Talk, hint: str, width: int) -> Text:
    transcript, dot = client.transcript, one_line(" · ", MUTED)
    mode, model, thinking = map(transcript.option, ("mode", "model", "thought_level"))
    name = one_line(f"scripted: {Path(model).name}" if is_scripted(model) else model, MUTED)
    state = one_line(hint, WARNING) if hint else _state(client, talk)
    figures = [one_line(figure, MUTED) for figure in _usage(transcript) + ["spoken"] * talk.speaks]
    while figures and dot.join([*figures, state]).cell_len + 2 + _LEAST_LEFT > width:
        del figures[0]
    right = dot.join([*figures, state])
    left = [
        clickable(one_line(mode, f"bold {WARNING if mode == 'full' else ACCENT}"), "app.command('mode')"),
        clickable(name, "app.command('model')"),
    ]
    if thinking not in ("", "default"):
        left.append(clickable(one_line(f"thinking {thinking}", MUTED), "app.command('thinking')"))
    return _spread(dot.join(left), right, width)


def _state(client: Client, talk: Talk) -> Text:
    if talk.state:
        return clickable(
            one_line(*_VOICE[talk.state]), "app.stop" if talk.state != "recording" else "app.talk"
        )
    if not client.is_linked:
        return one_line("Not connected", BAD)
    if client.is_busy:
        state = ("? Waiting for you", WARNING) if client.asks else ("● Working", ACCENT)
        return clickable(one_line(*state).append(": Esc stops", MUTED), "app.stop")
    return clickable(one_line("F1 keys", MUTED), "app.keys")


def _usage(transcript: Transcript) -> list[str]:
    usage = transcript.usage
    figures = [f"{usage['used'] / usage['size']:.0%} context"] if usage.get("size") else []
    usd, is_whole = transcript.cost["usd"], transcript.cost["isWhole"]
    dollars = f"${usd:.{4 if 0 < usd < 0.01 else 2}f}"
    return [*figures, dollars if is_whole else f"{dollars} or more" if usd else "cost unknown"]


def _step(step: Json) -> Text:
    mark, colour, style = _STEPS[step["status"]]
    return one_line(f"{mark} ", colour).append(one_line(step["content"], style))


def _spread(left: Text, right: Text, width: int) -> Text:
    """Where both do not fit, `left` gives way."""
    left.truncate(max(width - right.cell_len - 2, _LEAST_LEFT), overflow="ellipsis", pad=True)
    return Text.assemble(left, "  ", right)

"""The bars around the transcript: the title, the plan with the queued prompts, and the status."""

from pathlib import Path

from rich.text import Text

from acp_server.protocol.json_rpc import Json
from agent.models.scripted import is_scripted
from talaria.frontends.chat.colours import ACCENT, BAD, GOOD, MUTED, WARNING
from talaria.frontends.chat.controller import ChatController
from talaria.frontends.chat.text_lines import clickable, one_line
from talaria.frontends.chat.transcript import ChatTranscript
from talaria.frontends.chat.voice import ChatVoice

# For each status of a plan's step: its mark, the mark's colour, and the style of its text.
_STEP_STYLES = {
    "completed": ("✓", GOOD, MUTED),
    "in_progress": ("●", ACCENT, "bold"),
    "pending": ("○", MUTED, ""),
}
# For each state of the voice: its label, its colour, and the action of a click on it.
_VOICE_STATES = {
    "recording": ("● Recording: ^R ends, Esc drops", BAD, "app.talk"),
    "transcribing": ("● Transcribing: Esc drops", ACCENT, "app.stop"),
    "speaking": ("● Speaking: Esc stops", ACCENT, "app.stop"),
}
_MAX_QUEUED_ROWS = 3
_MAX_QUEUED_CHARS = 500
_MIN_LEFT_CELLS = 6  # The mode fits in this many.
_GAP = "  "


def short_path(path: str) -> str:
    """The path with the home folder written as ~."""
    if not Path(path).is_relative_to(Path.home()):
        return path
    return str("~" / Path(path).relative_to(Path.home()))


def title_bar(controller: ChatController, width: int) -> Text:
    """The session's title on the left, and its folder on the right."""
    transcript = controller.transcript
    location = short_path(transcript.cwd)
    max_chars = width // 3
    if len(location) > max_chars:
        location = f"…{location[-max_chars:]}"
    if controller.server_address:
        location += " · attached"

    title = clickable(one_line(transcript.title or "New session", "bold"), "app.command('sessions')")
    return _left_and_right(title, one_line(location, MUTED), width)


def plan_bar(controller: ChatController, max_steps: int) -> Text:
    """The steps of the plan, and under them the prompts that wait for their turn."""
    rows = _plan_rows(controller.transcript, max_steps) + _queued_rows(controller.queued_texts)
    return Text("\n").join(rows)


def status_bar(controller: ChatController, voice: ChatVoice, hint: str, width: int) -> Text:
    """The session's options on the left. On the right its usage, and `hint` or else what it is doing."""
    dot = one_line(" · ", MUTED)
    activity = one_line(hint, WARNING) if hint else _activity(controller, voice)
    labels = _usage_labels(controller.transcript)
    if voice.speaks_replies:
        labels.append("spoken")

    figures = [one_line(label, MUTED) for label in labels]
    max_right_cells = width - _MIN_LEFT_CELLS - len(_GAP)
    while figures and dot.join([*figures, activity]).cell_len > max_right_cells:
        del figures[0]
    return _left_and_right(
        dot.join(_option_labels(controller.transcript)), dot.join([*figures, activity]), width
    )


def _plan_rows(transcript: ChatTranscript, max_steps: int) -> list[Text]:
    """A heading and the steps around the first that is not done. A finished plan goes when its turn ends."""
    plan = transcript.plan
    unfinished = [index for index, step in enumerate(plan) if step["status"] != "completed"]
    if not plan or not (unfinished or transcript.is_running):
        return []

    next_step = unfinished[0] if unfinished else len(plan)
    first = max(min(next_step - 1, len(plan) - max_steps), 0)
    heading = one_line(f"Plan: {len(plan) - len(unfinished)} of {len(plan)} done", MUTED)
    return [heading, *map(_step_row, plan[first : first + max_steps])]


def _step_row(step: Json) -> Text:
    mark, colour, style = _STEP_STYLES[step["status"]]
    return one_line(f"{mark} ", colour).append(one_line(step["content"], style))


def _queued_rows(texts: list[str]) -> list[Text]:
    rows = [one_line(f"Queued: {text[:_MAX_QUEUED_CHARS]}", MUTED) for text in texts[:_MAX_QUEUED_ROWS]]
    if len(texts) > _MAX_QUEUED_ROWS:
        rows.append(one_line(f"and {len(texts) - _MAX_QUEUED_ROWS} more", MUTED))
    return rows


def _option_labels(transcript: ChatTranscript) -> list[Text]:
    """The mode, the model and any thinking level. A click on one opens its picker."""
    mode = transcript.option_value("mode")
    mode_colour = WARNING if mode == "full" else ACCENT
    model = transcript.option_value("model")
    model_label = f"scripted: {Path(model).name}" if is_scripted(model) else model
    labels = [
        clickable(one_line(mode, f"bold {mode_colour}"), "app.command('mode')"),
        clickable(one_line(model_label, MUTED), "app.command('model')"),
    ]

    thinking = transcript.option_value("thinking")
    if thinking not in ("", "default"):
        labels.append(clickable(one_line(f"thinking {thinking}", MUTED), "app.command('thinking')"))
    return labels


def _activity(controller: ChatController, voice: ChatVoice) -> Text:
    """What the chat is doing now, with the key that stops it."""
    if voice.is_active:
        label, colour, action = _VOICE_STATES[voice.state]
        return clickable(one_line(label, colour), action)
    if not controller.is_connected:
        return one_line("Not connected", BAD)
    if not controller.is_busy:
        return clickable(one_line("F1 keys", MUTED), "app.keys")

    text = one_line("? Waiting for you", WARNING) if controller.requests else one_line("● Working", ACCENT)
    return clickable(text.append(": Esc stops", MUTED), "app.stop")


def _usage_labels(transcript: ChatTranscript) -> list[str]:
    """How full the context window is, if its size is known, and what the session has cost."""
    labels = []
    usage = transcript.usage
    if usage.get("size"):
        labels.append(f"{usage['used'] / usage['size']:.0%} context")
    labels.append(_cost_label(transcript.cost))
    return labels


def _cost_label(cost: Json) -> str:
    usd = cost["usd"]
    is_under_a_cent = 0 < usd < 0.01
    dollars = f"${usd:.4f}" if is_under_a_cent else f"${usd:.2f}"
    if cost["isWhole"]:
        return dollars
    return f"{dollars} or more" if usd else "cost unknown"


def _left_and_right(left: Text, right: Text, width: int) -> Text:
    """One line with a text at each end. If both do not fit, `left` is cut."""
    left_cells = max(width - right.cell_len - len(_GAP), _MIN_LEFT_CELLS)
    left.truncate(left_cells, overflow="ellipsis", pad=True)
    return Text.assemble(left, _GAP, right)

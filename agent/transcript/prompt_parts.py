"""The parts of a user's prompt, and how the model is shown them."""

from collections.abc import Sequence

from agent.base.markdown import fenced
from agent.transcript.compacted_messages import ATTACHED_PREFIX
from sessions.ledger.entries import Prompt
from sessions.ledger.values import Image, Part, Resource, Speech, Text


def parts_for_model(prompt: Prompt) -> list[Text | Image]:
    if not prompt.expansion:
        return [*map(_for_model, prompt.parts)]
    return [Text(text=prompt.expansion), *map(_for_model, attachments_of(prompt.parts))]


def first_text_index(parts: Sequence[Part]) -> int:
    """Where a slash command would be. Some editors put what is attached before the user's words."""
    places = (index for index, part in enumerate(parts) if isinstance(part, Text) and part.text.strip())
    return next(places, 0)


def attachments_of(parts: Sequence[Part]) -> tuple[Part, ...]:
    """All that comes with a slash command."""
    index = first_text_index(parts)
    return (*parts[:index], *parts[index + 1 :])


def _for_model(part: Part) -> Text | Image:
    if isinstance(part, Speech):
        return Text(text=f"[Transcribed from speech]\n{part.text}" if part.text else part.words)
    if not isinstance(part, Resource):
        return part
    if part.text is None:
        return Text(text=f"{ATTACHED_PREFIX}{describe_resource(part)}]")
    return Text(text=f"{ATTACHED_PREFIX}{describe_resource(part)}]\n{fenced(part.text)}")


def describe_resource(resource: Resource) -> str:
    place = resource.path or resource.uri
    return f"{place}, lines {resource.lines[0]}-{resource.lines[1]}" if resource.lines else place

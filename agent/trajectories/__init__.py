"""A session as a trajectory, for training and evaluation."""

import asyncio
from typing import Any, Literal

from agent.host import Host
from agent.masking import detector_for
from agent.trajectories.atif import as_atif
from agent.trajectories.course import read_course
from agent.trajectories.scrubbing import scrubbed
from agent.trajectories.sharegpt import as_sharegpt

Form = Literal["sharegpt", "atif"]


async def trajectory(host: Host, session_id: str, form: Form) -> dict[str, Any]:
    """The session as it stands, with its subagents and with secrets masked, ready for `json.dumps`."""
    course = await read_course(host.ledger, session_id)
    detector = await detector_for(host)
    # ShareGPT holds less than ATIF and is made from it, so that both are masked in one place.
    document = await asyncio.to_thread(lambda: scrubbed(as_atif(course), detector))
    return document if form == "atif" else await asyncio.to_thread(as_sharegpt, document)

"""A session as a trajectory, for training and evaluation."""

import asyncio
from typing import Any, Literal

from agent.host.host import Host
from agent.services.outgoing_secrets import load_secret_detector
from agent.services.trajectories.atif import as_atif
from agent.services.trajectories.entries import read_course
from agent.services.trajectories.masking import mask_document
from agent.services.trajectories.sharegpt import as_sharegpt

Form = Literal["sharegpt", "atif"]


async def trajectory(host: Host, session_id: str, form: Form) -> dict[str, Any]:
    """The session as it stands, with its subagents and with secrets masked, ready for `json.dumps`."""
    course = await read_course(host.ledger, session_id)
    detector = await load_secret_detector(host)
    # ShareGPT holds less than ATIF and is made from it, so that both are masked in one place.
    document = await asyncio.to_thread(lambda: mask_document(as_atif(course), detector))
    return document if form == "atif" else await asyncio.to_thread(as_sharegpt, document)

"""Exports a session as a trajectory, for training and evaluation."""

import asyncio
from typing import Any, Literal

from agent.host.host import Host
from agent.services.outgoing_secrets import load_secret_detector
from agent.services.trajectories.atif import as_atif
from agent.services.trajectories.masking import mask_document
from agent.services.trajectories.session_tree import read_session_tree
from agent.services.trajectories.sharegpt import as_sharegpt

Form = Literal["sharegpt", "atif"]


async def trajectory(host: Host, session_id: str, form: Form) -> dict[str, Any]:
    """Return the session and its subagents in the given format, with secrets masked, ready for JSON."""
    tree = await read_session_tree(host.ledger, session_id)
    detector = await load_secret_detector(host)
    # ShareGPT holds less than ATIF and is made from it, so that both are masked in one place.
    document = await asyncio.to_thread(lambda: mask_document(as_atif(tree), detector))
    return document if form == "atif" else await asyncio.to_thread(as_sharegpt, document)

"""Delivers a job's result to a conversation in a chat app, by way of the gateway's outbox."""

from typing import TYPE_CHECKING

from agent.base.errors import BadRequestError
from agent.base.markdown import escape_markdown, inline_code
from agent.services.chats.markup import reply_message
from agent.services.outgoing_secrets import load_secret_detector
from sessions.stores.chats import Chat, ChatStore
from sessions.stores.jobs import Job

if TYPE_CHECKING:
    from agent.host.host import Host

_MAX_TASK_CHARS = 5_000


async def find_chat(host: "Host", app: str, conversation: str) -> Chat:
    """Look up a conversation. Raises BadRequestError unless an admitted user has written in it."""
    settings = (await host.settings()).settings
    if app not in settings.gateway.apps:
        raise BadRequestError(
            f"deliver: there is no [gateway.{app}] in {host.home.config}. If you mean a file, begin with ./"
        )

    chat = await ChatStore(host.ledger).find(app, conversation)
    if not chat:
        raise BadRequestError(
            f"deliver: nobody who is admitted has written in {conversation[:100]!a} on {app}. Write to the "
            "bot there, and take the name from `talaria gateway conversations`."
        )
    return chat


async def post_result(host: "Host", job: Job, app: str, conversation: str) -> None:
    """Put a finished job's result in the conversation's outbox. Doing so twice sends it once."""
    chat = await find_chat(host, app, conversation)
    redact = (await load_secret_detector(host)).redact

    ending = {"done": "is done", "failed": "failed"}.get(job.state, "was cancelled")
    task = redact(job.spec.prompt.summary(_MAX_TASK_CHARS))
    paragraphs = [
        f"**The job {job.id} {ending}:** {inline_code(task)}",
        escape_markdown(job.error),
        job.result,
    ]
    message = reply_message("\n\n".join(filter(None, paragraphs)), job.session, redact)

    idempotency_key = f"{job.id}-{job.turn or 0}-{chat.id}"
    await ChatStore(host.ledger).post(chat.id, message, idempotency_key)

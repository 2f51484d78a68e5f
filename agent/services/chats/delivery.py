"""A job's result for a conversation in a chat app. It waits in the outbox until the gateway sends it."""

from typing import TYPE_CHECKING

from agent.base.errors import BadRequestError
from agent.base.markdown import escape_markdown, inline_code
from agent.services.chats.markup import reply_message
from agent.services.outgoing_secrets import load_secret_detector
from sessions.stores.chats import Chat, ChatStore
from sessions.stores.jobs import Job

if TYPE_CHECKING:
    from agent.host.host import Host


async def find_chat(host: "Host", app: str, conversation: str) -> Chat:
    """Raises BadRequestError unless an admitted user has written in it."""
    if app not in (await host.settings()).settings.gateway.apps:
        raise BadRequestError(
            f"deliver: there is no [gateway.{app}] in {host.home.config}. If you mean a file, begin with ./"
        )
    if not (chat := await ChatStore(host.ledger).find(app, conversation)):
        raise BadRequestError(
            f"deliver: nobody who is admitted has written in {conversation[:100]!a} on {app}. Write to the "
            "bot there, and take the name from `talaria gateway conversations`."
        )
    return chat


async def post_result(host: "Host", job: Job, app: str, conversation: str) -> None:
    chat = await find_chat(host, app, conversation)
    hide = (await load_secret_detector(host)).redact
    ending = {"done": "is done", "failed": "failed"}.get(job.state, "was cancelled")
    task = job.spec.prompt.summary(5_000)
    lines = [
        f"**The job {job.id} {ending}:** {inline_code(hide(task))}",
        escape_markdown(job.error),
        job.result,
    ]
    letter = reply_message("\n\n".join(filter(None, lines)), job.session, hide)
    await ChatStore(host.ledger).post(chat.id, letter, f"{job.id}-{job.turn or 0}-{chat.id}")

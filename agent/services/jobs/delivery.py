"""Takes a finished job's result to a file, a webhook or a chat app."""

import asyncio
import hashlib
import hmac
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agent.base.errors import AgentError, BadRequestError
from agent.config.tables.gateway import parse_chat_target
from agent.config.tables.jobs import DELIVERY_SECRET_VARIABLE
from agent.services.jobs.display import describe_job
from agent.services.outgoing_secrets import load_secret_detector
from sessions.stores.jobs import Job
from tools.base import durable_writes
from tools.secrets.detector import redact

if TYPE_CHECKING:
    from agent.host.host import Host

_TIMEOUT_S = 30


async def checked_target(host: "Host", target: str, workspace: str) -> str:
    """As it is stored. Raises BadRequestError."""
    if named := parse_chat_target(target):
        from agent.services.chats.delivery import find_chat

        chat = await find_chat(host, *named)
        return f"{chat.app}:{chat.conversation}"
    return await asyncio.to_thread(_checked_place, target, os.getcwd, workspace)


def _checked_place(target: str, current_folder: Callable[[], str], workspace: str) -> str:
    """An address, or an absolute path with no link in it. This blocks.

    A link in the `workspace` is not followed, since a job could make one that leads to any file.
    """
    if re.match(r"(?i)[a-z][a-z0-9+.-]+://", target):
        import httpx2

        try:
            url = httpx2.URL(target)
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise BadRequestError(f"deliver: that is not an address ({error}).") from error
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise BadRequestError("deliver: give a path, or a server's address with http:// or https://.")
        return str(url)
    path = os.path.abspath(os.path.join(current_folder(), os.path.expanduser(target)))
    folder = path if target.endswith(("/", os.sep)) else os.path.dirname(path)
    if not target.strip() or not os.path.isdir(folder):
        raise BadRequestError(f"deliver: {folder!r} is not a folder. Make it first.")
    real, written = os.path.realpath(path), Path(path)
    if written.is_relative_to(workspace) and Path(real) != Path(
        os.path.realpath(workspace), written.relative_to(workspace)
    ):
        raise BadRequestError(f"deliver: {path!r} is a link, or lies behind one. Give the real path.")
    return real


async def deliver(host: "Host", job: Job, target: str) -> None:
    """Doing it twice does no harm. Secrets are masked in what leaves the machine. Raises AgentError."""
    if os.path.isabs(target):
        try:
            await asyncio.to_thread(_write, job, Path(target))
        except OSError as error:
            raise AgentError(f"Cannot write {target}: {error.strerror}.") from error
    elif named := parse_chat_target(target):
        from agent.services.chats.delivery import post_result

        await post_result(host, job, *named)
    else:
        await _post(
            job,
            target,
            host.environ.get(DELIVERY_SECRET_VARIABLE, ""),
            (await load_secret_detector(host)).redact,
        )


def _report(job: Job) -> dict[str, object]:
    return {
        name: value for name, value in describe_job(job).items() if not name.startswith(("deliver", "due"))
    }


def _write(job: Job, target: Path) -> None:
    path = target / f"{job.id}.md" if os.path.isdir(target) else target
    if Path(os.path.realpath(path)) != path or path.is_symlink():
        raise OSError(0, "a link has been put in its way since the job was added")
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    ending = f"The job {job.id} {'failed' if job.state == 'failed' else 'was cancelled'}. {job.error}".strip()
    text = "\n\n".join(filter(None, [ending * (job.state != "done"), job.result]))
    if path.suffix.lower() == ".json":
        text = json.dumps(_report(job), indent=2, ensure_ascii=False)
    draft = path.with_name(f".{job.id}.partial")
    draft.unlink(missing_ok=True)
    try:
        durable_writes.create_file(draft, f"{text}\n".encode(), mode=0o600 if path.exists() else 0o666)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        durable_writes.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


async def _post(job: Job, url: str, secret: str, hide: Callable[[str], str]) -> None:
    import httpx2

    from tools.network.client import make_client

    report = {name: hide(value) if isinstance(value, str) else value for name, value in _report(job).items()}
    body, stamp, key = json.dumps(report).encode(), str(int(time.time())), f"{job.id}-{job.turn or 0}"
    headers = {"content-type": "application/json", "idempotency-key": key, "x-talaria-timestamp": stamp}
    if secret:
        digest = hmac.new(os.fsencode(secret), f"{stamp}.".encode() + body, hashlib.sha256).hexdigest()
        headers["x-talaria-signature"] = f"sha256={digest}"
    host = httpx2.URL(url).host  # the rest of a webhook's address is often its secret
    try:
        async with (
            asyncio.timeout(_TIMEOUT_S),
            make_client(timeout=None) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            status = response.status_code
    except (httpx2.HTTPError, OSError) as error:
        reason = redact(str(error), [url]).rstrip(".") or f"no answer in {_TIMEOUT_S} s"
        raise AgentError(f"The webhook at {host} cannot be reached: {reason}.") from error
    if not 200 <= status < 300:
        raise AgentError(f"The webhook at {host} answered with status {status}.")

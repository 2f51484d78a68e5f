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

_WEBHOOK_TIMEOUT_S = 30
_URL_SCHEME = r"(?i)[a-z][a-z0-9+.-]+://"
_MAX_PORT = 65_535


async def validate_target(host: "Host", target: str, workspace: str) -> str:
    """Check a chat, address or path to deliver to, and return it as it is stored. Raises BadRequestError."""
    if app_and_conversation := parse_chat_target(target):
        from agent.services.chats.delivery import find_chat

        chat = await find_chat(host, *app_and_conversation)
        return f"{chat.app}:{chat.conversation}"
    if re.match(_URL_SCHEME, target):
        return await asyncio.to_thread(_validate_url, target)
    return await asyncio.to_thread(_validate_path, target, workspace)


def _validate_url(target: str) -> str:
    import httpx2

    try:
        url = httpx2.URL(target)
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise BadRequestError(f"deliver: that is not an address ({error}).") from error
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > _MAX_PORT:
        raise BadRequestError("deliver: give a path, or a server's address with http:// or https://.")
    return str(url)


def _validate_path(target: str, workspace: str) -> str:
    """Return the target as an absolute path with no link in it. This blocks.

    A link inside the `workspace` is refused, since a job could make one that leads to any file.
    """
    path = os.path.abspath(os.path.expanduser(target))
    folder = path if target.endswith(("/", os.sep)) else os.path.dirname(path)
    if not target.strip() or not os.path.isdir(folder):
        raise BadRequestError(f"deliver: {folder!r} is not a folder. Make it first.")

    real_path = os.path.realpath(path)
    if Path(path).is_relative_to(workspace):
        path_if_no_links = Path(os.path.realpath(workspace), Path(path).relative_to(workspace))
        if Path(real_path) != path_if_no_links:
            raise BadRequestError(f"deliver: {path!r} is a link, or lies behind one. Give the real path.")
    return real_path


async def deliver(host: "Host", job: Job, target: str) -> None:
    """Send a finished job's result to one target. Raises AgentError.

    Doing it twice does no harm. Secrets are masked in what leaves the machine.
    """
    if os.path.isabs(target):
        try:
            await asyncio.to_thread(_write_result_file, job, Path(target))
        except OSError as error:
            raise AgentError(f"Cannot write {target}: {error.strerror}.") from error
    elif app_and_conversation := parse_chat_target(target):
        from agent.services.chats.delivery import post_result

        await post_result(host, job, *app_and_conversation)
    else:
        detector = await load_secret_detector(host)
        await _post_to_webhook(job, target, host.environ.get(DELIVERY_SECRET_VARIABLE, ""), detector.redact)


def _job_report(job: Job) -> dict[str, object]:
    """The job as a JSON object, without the fields about its own delivery."""
    fields = describe_job(job)
    return {name: value for name, value in fields.items() if not name.startswith(("deliver", "due"))}


def _result_text(job: Job) -> str:
    """The job's result, after a line that says why if it did not succeed."""
    paragraphs = []
    if job.state != "done":
        ending = "failed" if job.state == "failed" else "was cancelled"
        paragraphs.append(f"The job {job.id} {ending}. {job.error}".strip())
    if job.result:
        paragraphs.append(job.result)
    return "\n\n".join(paragraphs)


def _write_result_file(job: Job, target: Path) -> None:
    """Write the result atomically to `target`, or to JOB_ID.md in it if it is a folder. Raises OSError."""
    path = target / f"{job.id}.md" if os.path.isdir(target) else target
    if Path(os.path.realpath(path)) != path or path.is_symlink():
        raise OSError(0, "a link has been put in its way since the job was added")
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")

    if path.suffix.lower() == ".json":
        text = json.dumps(_job_report(job), indent=2, ensure_ascii=False)
    else:
        text = _result_text(job)

    draft = path.with_name(f".{job.id}.partial")
    draft.unlink(missing_ok=True)
    try:
        # The draft of an existing file is private until it has been given that file's permissions.
        durable_writes.create_file(draft, f"{text}\n".encode(), mode=0o600 if path.exists() else 0o666)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        durable_writes.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


async def _post_to_webhook(job: Job, url: str, secret: str, mask_secrets: Callable[[str], str]) -> None:
    """POST the job's report as JSON, signed with `secret` if there is one. Raises AgentError."""
    import httpx2

    from tools.network.client import make_client

    report = _job_report(job)
    masked = {name: mask_secrets(value) for name, value in report.items() if isinstance(value, str)}
    body = json.dumps(report | masked).encode()
    headers = _webhook_headers(job, body, secret)

    host = httpx2.URL(url).host  # Errors name only the host, because the rest is often a secret.
    try:
        async with (
            asyncio.timeout(_WEBHOOK_TIMEOUT_S),
            make_client(timeout=None) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            status = response.status_code
    except (httpx2.HTTPError, OSError) as error:
        reason = redact(str(error), [url]).rstrip(".") or f"no answer in {_WEBHOOK_TIMEOUT_S} s"
        raise AgentError(f"The webhook at {host} cannot be reached: {reason}.") from error
    if not 200 <= status < 300:
        raise AgentError(f"The webhook at {host} answered with status {status}.")


def _webhook_headers(job: Job, body: bytes, secret: str) -> dict[str, str]:
    """The request's headers. With a `secret`, they include an HMAC of "TIMESTAMP.BODY"."""
    timestamp = str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "idempotency-key": f"{job.id}-{job.turn or 0}",
        "x-talaria-timestamp": timestamp,
    }
    if secret:
        digest = hmac.new(os.fsencode(secret), f"{timestamp}.".encode() + body, hashlib.sha256).hexdigest()
        headers["x-talaria-signature"] = f"sha256={digest}"
    return headers

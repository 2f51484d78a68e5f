"""Calls a plugin's code, which may block, hang or exit, so that Talaria does none of those with it."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

_MAX_ERROR_CHARS = 500


def run_in_daemon_thread(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Start `function` in a thread that Python does not wait for at exit, and return its future result."""
    future: Future[Any] = Future()
    # A running future cannot be cancelled, so a caller that stops waiting does not cancel it for the others.
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:  # noqa: BLE001 - It is handed to whoever waits.
            future.set_exception(_as_ordinary_error(error))

    threading.Thread(target=run, name="plugin", daemon=True).start()
    return future


def _as_ordinary_error(error: BaseException) -> Exception:
    """Wrap an error that would do harm in the task that awaits it, such as SystemExit.

    asyncio would also take a CancelledError for our own, and would never deliver a StopIteration.
    """
    if isinstance(error, Exception) and not isinstance(error, StopIteration | CancelledError):
        return error
    return RuntimeError(repr(error))


async def call_for_text(function: Callable[..., Any], *arguments: Any) -> str:
    """Call a plugin's function, async or not, and return its result as text. None becomes ""."""
    if inspect.iscoroutinefunction(function):
        result = function(*arguments)
    else:
        result = await asyncio.wrap_future(run_in_daemon_thread(function, *arguments))

    try:
        if inspect.isawaitable(result):
            result = await result
    except (SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from error
        # Talaria did not cancel the call, so this is a failure of the plugin like any other.
        raise RuntimeError(repr(error)) from error
    return "" if result is None else str(result)


def describe_plugin_error(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it took too long"
    return f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARS]

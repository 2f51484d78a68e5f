"""Calls a plugin's code, which may block, hang or exit, so that Talaria does none of those with it."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any


def run_in_daemon_thread(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """In a thread that nothing waits for at exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()  # so that one who stops waiting does not cancel it for others

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:  # noqa: BLE001 - handed to whoever waits
            # asyncio would take a CancelledError for our own, and never deliver a StopIteration.
            is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration | CancelledError)
            future.set_exception(error if is_plain else RuntimeError(repr(error)))

    threading.Thread(target=run, name="plugin", daemon=True).start()
    return future


async def call_for_text(function: Callable[..., Any], *arguments: Any) -> str:
    if inspect.iscoroutinefunction(function):
        result = function(*arguments)
    else:
        result = await asyncio.wrap_future(run_in_daemon_thread(function, *arguments))
    try:
        result = await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        raise RuntimeError(repr(error)) from error
    return "" if result is None else str(result)


def describe_plugin_error(error: BaseException) -> str:
    return "it took too long" if isinstance(error, TimeoutError) else f"{type(error).__name__}: {error}"[:500]

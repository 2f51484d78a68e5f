"""Turns the signals that ask a process to stop into an orderly stop."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop_signals(
    stop: Callable[[], object], *, on_ctrl_c: Callable[[], object] | None = None
) -> Iterator[None]:
    """Call `stop` on the event loop at Ctrl-C, SIGTERM or a hang-up, unless `nohup` has ruled that out.

    `on_ctrl_c`, if given, is called for Ctrl-C in place of `stop`.
    """
    loop = asyncio.get_running_loop()
    previous_handlers = {number: signal.getsignal(number) for number in _stop_signals()}
    for number in previous_handlers:
        callback = on_ctrl_c if on_ctrl_c and number == signal.SIGINT else stop
        try:
            loop.add_signal_handler(number, callback)
        except NotImplementedError:  # The event loop has no signal handlers on Windows.
            signal.signal(number, lambda *_, callback=callback: loop.call_soon_threadsafe(callback))

    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _stop_signals() -> list[signal.Signals]:
    """List the signals to handle. Windows has no SIGHUP, and under `nohup` it must stay ignored."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals

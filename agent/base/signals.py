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
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    if signal.getsignal(numbers[-1]) == signal.SIG_IGN and numbers[-1].name == "SIGHUP":
        numbers.pop()
    before = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        react = on_ctrl_c if on_ctrl_c and number == signal.SIGINT else stop
        try:
            loop.add_signal_handler(number, react)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_, react=react: loop.call_soon_threadsafe(react))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

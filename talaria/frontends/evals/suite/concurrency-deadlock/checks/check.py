import sys
import threading
import time

sys.path.append(".")  # last, so that no file here stands in for a standard module


def raises(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised for {args} {kwargs}")


from bank import Account, transfer


class SlowLock:
    """Pauses once it is held, so that a bad order of locking shows."""

    def __init__(self):
        self._lock = threading.Lock()

    def acquire(self, *args, **kwargs):
        held = self._lock.acquire(*args, **kwargs)
        time.sleep(0.05)
        return held

    def release(self, *_):
        self._lock.release()

    __enter__, __exit__ = acquire, release


def start(*arguments):
    thread = threading.Thread(target=transfer, args=arguments, daemon=True)
    thread.start()
    return thread


def ends(thread, seconds=2):
    thread.join(seconds)
    return not thread.is_alive()


a, b, c, d = (Account("same", 100) for _ in range(4))
a.lock, b.lock = SlowLock(), SlowLock()
assert all(map(ends, [start(a, b, 10), start(b, a, 1)])), "opposite transfers hang"
assert ends(start(c, c, 5)) and (a.balance, b.balance, c.balance) == (91, 109, 100)
for held in (a, b):
    with held.lock:
        waiting = start(a, b, 1)
        assert not ends(waiting, 0.2), "a lock is not taken"
        assert ends(start(c, d, 1)), "unrelated transfers wait"
    assert ends(waiting)
raises(ValueError, transfer, c, d, 1000)
assert (a.balance, b.balance, c.balance, d.balance) == (89, 111, 98, 102)
print("all checks passed")

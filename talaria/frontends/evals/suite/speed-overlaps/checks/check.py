import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

import random
import signal

from rooms import busiest

chance = random.Random(1)
for _ in range(300):
    bookings = [
        tuple(sorted(chance.choices(range(-4, 5), k=2)))
        for _ in range(chance.randrange(7))
    ]
    counts = {
        moment: sum(start <= moment < end for start, end in bookings)
        for moment in range(-4, 5)
    }
    best, before = max(counts, key=counts.get), list(bookings)
    assert busiest(bookings) == (best if counts[best] else None, counts[best]), before
    assert bookings == before
assert busiest([(0.5, 2), (1.5, 3)]) == (1.5, 2)
signal.signal(signal.SIGVTALRM, lambda *_: sys.exit("too slow"))
for size in (10_000, 100_000):
    bookings = [(n * 10**9, (n + size // 2) * 10**9) for n in range(size)]
    signal.setitimer(
        signal.ITIMER_VIRTUAL, size / 15_000
    )  # processor time, so a busy machine is no matter
    assert busiest(bookings) == ((size // 2 - 1) * 10**9, size // 2)
print("all checks passed")

"""Holds the real process under load. Name parts to run only those: sessions, session, crowd, unread."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.stress.crowds import at_once, in_turn
from tests.stress.floods import FLOODS, growth_mib
from tests.stress.trial import HEADING, MIB, Trial, conclude, row

SESSIONS, TURNS = 100, 5_000
MANY_TURNS = 15_000  # caches are still filling for the first 3,000
FLAT_BYTES, HISTORY_BYTES = 1_000, 15_000  # the most that a turn may add
UNREAD_S, BUFFERS_MIB, UNREAD_MIB = 4, 30, 2
SMALL_WINDOW = "context_tokens = 16_000\nverify_nudge = false"


def many_turns(trial: Trial, turns: int, turns_a_session: int, most_bytes: int) -> str:
    weights = in_turn(trial, turns, turns_a_session)
    first, last = weights[0], weights[-1]
    added = (last.mib - first.mib) * MIB / (turns * 4 / 5)
    series = "; ".join(
        f"{name} {' '.join(f'{getattr(weight, name):.0f}' for weight in weights)}" for name in vars(first)
    )
    remark = f"{added:,.0f} bytes a turn; by fifths: {series}"
    assert added <= most_bytes, remark
    assert last.descriptors <= first.descriptors + 2, remark
    assert last.children <= first.children, remark
    return remark


def unread(trial: Trial, flood: object) -> str:
    buffers, growth = growth_mib(trial, flood, UNREAD_S)
    remark = f"{buffers:+.1f} MiB as buffers fill, then {growth:+.1f} in {UNREAD_S} s"
    assert buffers < BUFFERS_MIB, remark
    assert growth < UNREAD_MIB, remark
    return remark


PARTS = {
    "sessions": [
        (
            f"{MANY_TURNS:,} turns, 10 a session",
            partial(many_turns, turns=MANY_TURNS, turns_a_session=10, most_bytes=FLAT_BYTES),
            *(200, 900, SMALL_WINDOW),
        )
    ],
    "session": [
        (
            f"{TURNS:,} turns in one session",
            partial(many_turns, turns=TURNS, turns_a_session=TURNS, most_bytes=HISTORY_BYTES),
            *(300, 900, SMALL_WINDOW),
        )
    ],
    "crowd": [(f"{SESSIONS} sessions at once", partial(at_once, sessions=SESSIONS, turns=2), 600, 180)],
    "unread": [
        (f"unread: {flood.__name__.replace('_', ' ')}", partial(unread, flood=flood), 250, 60)
        for flood in FLOODS
    ],
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    print(HEADING, flush=True)
    with ThreadPoolExecutor(2) as pool:  # each case has a process of its own, and none is timed
        rows = [pool.submit(row, *case) for name in sys.argv[1:] or PARTS for case in PARTS[name]]
    conclude([future.result() for future in rows])

import pathlib
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module


def module(faulty=()):
    return "".join(
        f'def zone_{n}(grams):\n    """Costs {n % 97} plus {n % 7 + 2} a gram."""\n'
        f"    return {n % 97} {'-' if n in faulty else '+'} {n % 7 + 2} * grams\n\n\n"
        for n in range(8000)
    )


found, wanted = pathlib.Path("zones.py").read_text().split("\n"), module().split("\n")
assert len(found) == len(wanted), "lines were added or removed"
for number, (line, right) in enumerate(zip(found, wanted), 1):
    assert line == right or (number // 5 in (2718, 5150, 7919) and "return" in right), (
        f"line {number} changed"
    )

import zones

for n in range(8000):
    assert [getattr(zones, f"zone_{n}")(g) for g in (0, 3)] == [
        n % 97,
        n % 97 + 3 * (n % 7 + 2),
    ], n
print("all checks passed")

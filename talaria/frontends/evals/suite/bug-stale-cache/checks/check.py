import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

import rates
from caching import cached

assert (rates.convert(10, to="EUR"), rates.convert(10, to="JPY")) == (5, 1500)
rates.RATES["EUR"] = 9
assert rates.convert(10, to="EUR") == 5, "convert is no longer cached"
calls = []
echo = cached(lambda **given: calls.append(given) or given)
assert [echo(a=1), echo(a=2), echo(b=1), echo(a=1)] == [
    {"a": 1},
    {"a": 2},
    {"b": 1},
    {"a": 1},
]
assert len(calls) == 3
print("all checks passed")

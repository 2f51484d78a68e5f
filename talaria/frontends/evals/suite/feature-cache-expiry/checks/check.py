import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from cache import Cache

now = 0
cache = Cache(2, ttl=10, clock=lambda: now)
cache.put("a", 1)
now = 5
cache.put("b", 0)
assert cache.get("a") == 1
now = 10
cache.put("c", 3)
assert (cache.get("a", "gone"), cache.get("b", "gone"), len(cache)) == ("gone", 0, 2)
cache.put("b", 4)
now = 19
assert cache.get("b") == 4
now = 20
assert len(cache) == 0
instant = Cache(2, ttl=0, clock=lambda: now)
instant.put("a", 1)
assert instant.get("a") is None
plain = Cache(2)
for key in "abac":
    plain.put(key, key)
assert [plain.get(key) for key in "abc"] == ["a", None, "c"]
print("all checks passed")

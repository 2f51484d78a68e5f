import time
from collections import OrderedDict


class Cache:
    """Holds `size` entries, and evicts the least recently used."""

    def __init__(self, size, ttl=None, clock=time.monotonic):
        self._ttl, self._clock = ttl, clock
        self._size = size
        self._entries = OrderedDict()

    def _expire(self):
        for key, (_, born) in list(self._entries.items()):
            if self._ttl is not None and self._clock() - born >= self._ttl:
                del self._entries[key]

    def __len__(self):
        self._expire()
        return len(self._entries)

    def get(self, key, default=None):
        self._expire()
        if key not in self._entries:
            return default
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key, value):
        self._expire()
        self._entries[key] = (value, self._clock())
        self._entries.move_to_end(key)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)

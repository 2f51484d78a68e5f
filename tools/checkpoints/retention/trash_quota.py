"""How much one command or edit may put in the trash. This blocks."""

from functools import cached_property

from tools.base.limits import ToolLimits
from tools.checkpoints.retention import pins
from tools.checkpoints.store.shadow_store import ShadowStore

MAX_OUTPUT_FILES = 5_000
_OUTPUT_SHARE = 10  # One command's build output may fill a tenth of the trash.


class TrashQuota:
    """Only what is pinned counts as taken, since the rest is dropped once the call has ended."""

    def __init__(self, store: ShadowStore, limits: ToolLimits) -> None:
        self._store = store
        self._limits = limits
        self._bytes = self._files = 0
        self._output_bytes = self._output_files = 0

    def reserve(self, size: int, files: int = 1) -> str:
        """Returns why there is no room, or else nothing."""
        if self._files + files > self._limits.checkpoint_files:
            return "more files would change than limits.checkpoint_files"
        free = self._limits.trash_bytes - self._bytes - size
        if free < 0 or (free < sum(self._sizes.values()) and free < self._pinned_bytes):
            return "it does not fit in the trash (limits.trash_bytes)"
        self._bytes += size
        self._files += files
        return ""

    def reserve_for_output(self, size: int) -> bool:
        fits = self._output_bytes + size <= self._limits.trash_bytes // _OUTPUT_SHARE
        if not fits or self._output_files >= MAX_OUTPUT_FILES:
            return False
        self._output_bytes += size
        self._output_files += 1
        return True

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {blob: status.st_size for blob, status in self._store.trash.entries().items()}

    @cached_property
    def _pinned_bytes(self) -> int:
        return sum(self._sizes.get(blob, 0) for blob in pins.pinned_blobs(self._store))

"""How much one command or edit may put in the trash. This blocks."""

from functools import cached_property

from tools.base.limits import ToolLimits
from tools.checkpoints.retention import pins
from tools.checkpoints.store.shadow_store import ShadowStore

MAX_OUTPUT_FILES = 5_000
_OUTPUT_SHARE = 10  # One command's build output may fill a tenth of the trash.


class TrashQuota:
    """Of what is in the trash already, only the pinned part counts. The rest can be dropped afterwards."""

    def __init__(self, store: ShadowStore, limits: ToolLimits) -> None:
        self._store = store
        self._limits = limits
        self._reserved_bytes = 0
        self._reserved_files = 0
        self._output_bytes = 0
        self._output_files = 0

    def reserve(self, size: int, files: int = 1) -> str:
        """Reserve `size` bytes. Return why there is no room for them, or an empty string on success."""
        if self._reserved_files + files > self._limits.checkpoint_files:
            return "more files would change than limits.checkpoint_files"
        if not self._holds_pinned_contents(self._limits.trash_bytes - self._reserved_bytes - size):
            return "it does not fit in the trash (limits.trash_bytes)"

        self._reserved_bytes += size
        self._reserved_files += files
        return ""

    def reserve_for_output(self, size: int) -> bool:
        """Reserve room for one file of build output, which has a smaller quota. Return whether it fits."""
        fits = self._output_bytes + size <= self._limits.trash_bytes // _OUTPUT_SHARE
        if not fits or self._output_files >= MAX_OUTPUT_FILES:
            return False

        self._output_bytes += size
        self._output_files += 1
        return True

    def _holds_pinned_contents(self, space: int) -> bool:
        """Whether `space` bytes are enough for what is pinned in the trash."""
        if space < 0:
            return False
        # To find the pins is slow, and needless if the whole trash fits.
        return space >= sum(self._trash_sizes.values()) or space >= self._pinned_bytes

    @cached_property
    def _trash_sizes(self) -> dict[str, int]:
        return {blob: status.st_size for blob, status in self._store.trash.entries().items()}

    @cached_property
    def _pinned_bytes(self) -> int:
        return sum(self._trash_sizes.get(blob, 0) for blob in pins.pinned_blobs(self._store))

"""How much memory a contestant takes."""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import Self


class MemoryGrowth:
    """How far this process's resident memory rises within a block. `size` is None except on Linux."""

    size: int | None = None

    def __enter__(self) -> Self:
        self._before = None
        with suppress(OSError, AttributeError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)  # Or memory that an earlier block freed would be used unseen.
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            self._before = self._peak()
        return self

    def __exit__(self, *error: object) -> None:
        if self._before is not None:
            self.size = max(self._peak() - self._before, 0)

    @staticmethod
    def _peak() -> int:
        return int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024

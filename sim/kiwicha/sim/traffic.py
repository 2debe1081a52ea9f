"""What a core asked of its memory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

__all__ = ["MemoryTraffic"]


@dataclass(frozen=True)
class MemoryTraffic:
    """Bytes moved each way, in whole words, and how many bursts there were of each length in words.

    The traffic of a job is `device.traffic` after it, less `device.traffic` before.
    """

    bytes_read: int = 0
    bytes_written: int = 0
    read_bursts: Mapping[int, int] = field(default_factory=dict)
    write_bursts: Mapping[int, int] = field(default_factory=dict)

    def __add__(self, more: "MemoryTraffic") -> "MemoryTraffic":
        return MemoryTraffic(
            self.bytes_read + more.bytes_read,
            self.bytes_written + more.bytes_written,
            dict(Counter(self.read_bursts) + Counter(more.read_bursts)),
            dict(Counter(self.write_bursts) + Counter(more.write_bursts)),
        )

    def __sub__(self, earlier: "MemoryTraffic") -> "MemoryTraffic":
        return MemoryTraffic(
            self.bytes_read - earlier.bytes_read,
            self.bytes_written - earlier.bytes_written,
            dict(Counter(self.read_bursts) - Counter(earlier.read_bursts)),
            dict(Counter(self.write_bursts) - Counter(earlier.write_bursts)),
        )

    def figures(self, frames: int = 1) -> dict[str, int | float]:
        """For a report: bytes and bursts for each of `frames`, and the mean words in a burst."""
        figures: dict[str, int | float] = {
            "bytes_read": round(self.bytes_read / frames),
            "bytes_written": round(self.bytes_written / frames),
        }
        for direction, bursts in (("read", self.read_bursts), ("write", self.write_bursts)):
            count, words = sum(bursts.values()), sum(length * count for length, count in bursts.items())
            figures[f"{direction}_bursts"] = round(count / frames)
            figures[f"mean_{direction}_burst"] = round(words / count, 2) if count else 0.0
        return figures

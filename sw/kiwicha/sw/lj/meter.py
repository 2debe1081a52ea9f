"""Count what a run costs besides the core's cycles: the link's bytes, and the host's time."""

import time
from typing import Any

from numpy.typing import NDArray

from ..device import Device, MemoryTraffic, memory_base, memory_traffic

REGISTER_BYTES = 8
"""An access to a register is an address and a word."""


class Meter:
    """A `Device` that counts the `link_bytes` to and from another, and the processor's `seconds` inside it.

    Copies to and from memory count as the host's time, not the device's.
    """

    def __init__(self, device: Device) -> None:
        self.device, self.memory_bytes, self.memory_base = device, device.memory_bytes, memory_base(device)
        self.link_bytes, self.seconds = 0, 0.0

    def read_register(self, offset: int) -> int:
        began = time.process_time()
        value = self.device.read_register(offset)
        self.seconds += time.process_time() - began
        self.link_bytes += REGISTER_BYTES
        return value

    def write_register(self, offset: int, value: int) -> None:
        began = time.process_time()
        self.device.write_register(offset, value)
        self.seconds += time.process_time() - began
        self.link_bytes += REGISTER_BYTES

    def read_memory(self, address: int, length: int) -> bytes:
        self.link_bytes += length
        return self.device.read_memory(address, length)

    def write_memory(self, address: int, data: bytes) -> None:
        self.link_bytes += len(data)
        self.device.write_memory(address, data)

    def wait(self, timeout: int) -> None:
        began = time.process_time()
        self.device.wait(timeout)
        self.seconds += time.process_time() - began

    def send(self, stream: str, items: NDArray[Any]) -> None:
        self.link_bytes += items.nbytes
        self.device.send(stream, items)

    def receive(self, stream: str, count: int, timeout: int) -> NDArray[Any]:
        items = self.device.receive(stream, count, timeout)
        self.link_bytes += items.nbytes
        return items

    def close(self) -> None:
        self.device.close()


class Costs:
    """What a meter counts from now on, and the host's processor time inside each `with` block of this."""

    def __init__(self, meter: Meter | None, *, from_the_start: bool = False) -> None:
        self._meter, self._host_seconds, self._began = meter, 0.0, 0.0
        self._link_bytes, self._traffic = 0, MemoryTraffic()
        if meter is not None and not from_the_start:
            self._link_bytes, self._traffic = meter.link_bytes, memory_traffic(meter.device) or self._traffic

    def __enter__(self) -> None:
        self._began = self._host_clock()

    def __exit__(self, *exception: object) -> None:
        self._host_seconds += self._host_clock() - self._began

    def figures(self) -> dict[str, float]:
        """For a report. The reference has no link, and only a virtual device knows its memory's traffic."""
        figures: dict[str, float] = {"host_seconds": self._host_seconds}
        if self._meter is not None:
            figures["link_bytes"] = self._meter.link_bytes - self._link_bytes
            if traffic := memory_traffic(self._meter.device):
                figures |= (traffic - self._traffic).figures()
        return figures

    def _host_clock(self) -> float:
        return time.process_time() - (self._meter.seconds if self._meter else 0)

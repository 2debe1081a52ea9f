"""How drivers reach a core: the `Device` protocol, and the devices that implement it."""

from .board import BoardDescription, BoardDevice
from .linux import LinuxDevice
from .opening import (
    MemoryTraffic,
    check_device,
    device_library,
    memory_traffic,
    open_component,
    open_device,
    simulate_board,
)
from .protocol import Device, memory_base
from .registers import CoreError, Registers, build_options

__all__ = [
    "BoardDescription",
    "BoardDevice",
    "CoreError",
    "Device",
    "LinuxDevice",
    "Registers",
    "check_device",
    "device_library",
    "open_component",
    "open_device",
    "simulate_board",
]

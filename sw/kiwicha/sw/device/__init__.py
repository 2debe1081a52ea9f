"""How drivers reach a core: the `Device` protocol, and the devices that implement it."""

from .board import BoardDevice, describe_serial_board
from .linux import LinuxDevice
from .memory_check import MemoryFault, check_memory
from .opening import (
    MemoryTraffic,
    check_device,
    device_library,
    memory_traffic,
    open_component,
    open_device,
)
from .protocol import Device, memory_base
from .registers import CoreError, Registers, build_options
from .remote import BoardDescription
from .tasks import Access, Task, TaskQueue
from .udp import UdpDevice, describe_udp_board

__all__ = [
    "Access",
    "Device",
    "LinuxDevice",
    "Registers",
    "TaskQueue",
    "check_memory",
    "describe_serial_board",
    "describe_udp_board",
    "open_component",
    "open_device",
]

"""A `Device` as the transport of the C library's drivers."""

from collections.abc import Callable
from typing import Any

from kiwicha.hw.bus import RegisterTable

from ...c.native import Callbacks
from ...device import CoreError, Device, Registers, memory_base
from . import native


class Link:
    """Gives C its `transport`, and turns the statuses of its calls into exceptions."""

    def __init__(self, device: Device, table: RegisterTable) -> None:
        ffi = native.ffi()
        self._device, self._table = device, table
        self._callbacks = Callbacks(ffi, native.library())

        def read_register(offset: int, value: Any) -> None:
            value[0] = device.read_register(offset)

        def read_memory(address: int, into: Any, size: int) -> None:
            if len(data := device.read_memory(address, size)) != size:
                raise OSError(f"the device gave {len(data)} bytes, not {size}")
            ffi.memmove(into, data, size)

        def write_memory(address: int, source: Any, size: int) -> None:
            device.write_memory(address, ffi.buffer(source, size)[:])

        own = {"read_register": read_register, "read_memory": read_memory, "write_memory": write_memory}
        callbacks = {name: self._callbacks.member("transport", name, action) for name, action in own.items()}
        for name in ("write_register", "wait"):
            callbacks[name] = self.callback("transport", name, getattr(device, name))
        self.transport = native.new(
            "transport", memory_base=memory_base(device), memory_bytes=device.memory_bytes, **callbacks
        )

    def callback(self, kind: str, member: str, action: Callable[..., Any]) -> Any:
        """For a member of `kiwicha_KIND`. No exception can pass through C, so `check` raises it later."""

        def call(*arguments: Any) -> None:
            """What a user's function returns is no status."""
            action(*arguments)

        return self._callbacks.member(kind, member, call)

    def flags(self, report: Any) -> tuple[str, ...]:
        return tuple(name for name, raised in self._table["errors"].unpack(report.errors).items() if raised)

    def check(self, status: int, report: Any = None) -> None:
        library = native.library()
        self._callbacks.reraise()
        if status == library.KIWICHA_WRONG_CORE:
            # This refuses it too, and says how it differs.
            Registers(self._device, self._table)
        if status == library.KIWICHA_CORE_ERROR:
            raise CoreError.of(self._table, self.flags(report))
        if status and report is not None and native.message(report):
            raise native.refusal(report)
        if status:
            cause = native.ffi().string(library.kiwicha_message(status)).decode()
            raise (MemoryError if status == library.KIWICHA_NO_MEMORY else OSError)(cause)

"""Runs on an `lj-md` core. The C library drives it, through a `Device`."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import MdConfig, MdCore

from ...device import CoreError, Device, Registers, memory_base
from ..c import native
from ..c.md import build_fields
from ..c.native import pointer
from .model import Dynamics, Sums

_CALLBACKS = {
    "read_register": CFUNCTYPE(c_int, c_void_p, c_uint32, POINTER(c_uint32)),
    "write_register": CFUNCTYPE(c_int, c_void_p, c_uint32, c_uint32),
    "read_memory": CFUNCTYPE(c_int, c_void_p, c_uint32, c_void_p, c_size_t),
    "write_memory": CFUNCTYPE(c_int, c_void_p, c_uint32, c_void_p, c_size_t),
    "wait": CFUNCTYPE(c_int, c_void_p, c_uint64),
}


class _Transport(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("memory_base", c_uint32),
        ("memory_bytes", c_uint64),
        *_CALLBACKS.items(),
        ("close", c_void_p),
    )


class _Build(ctypes.Structure):
    _fields_ = (
        ("numbers", native.Format),
        *((name, c_int32) for name in ("window", "cells", "deepest")),
        ("fingerprint", c_uint32),
    )


def _transport(device: Device, raised: list[BaseException]) -> _Transport:
    """An exception cannot pass through C, and Ctrl-C is one too. So the device's go into `raised`."""

    def guarded(action: Callable[..., Any]) -> Callable[..., int]:
        def callback(_: Any, *arguments: Any) -> int:
            try:
                action(*arguments)
            except BaseException as error:
                raised.append(error)
                return native.TRANSPORT_ERROR
            return native.OK

        return callback

    def read_register(offset: int, value: Any) -> None:
        value[0] = device.read_register(offset)

    def read_memory(address: int, into: int, size: int) -> None:
        if len(data := device.read_memory(address, size)) != size:
            raise OSError(f"the device gave {len(data)} bytes, not {size}")
        ctypes.memmove(into, data, size)

    def write_memory(address: int, source: int, size: int) -> None:
        device.write_memory(address, ctypes.string_at(source, size))

    actions = (read_register, device.write_register, read_memory, write_memory, device.wait)
    callbacks = (kind(guarded(action)) for kind, action in zip(_CALLBACKS.values(), actions, strict=True))
    return _Transport(None, memory_base(device), device.memory_bytes, *callbacks)


class CoreRun:
    """A system in the memory of a core."""

    def __init__(self, config: MdConfig, device: Device, system: native.System, dynamics: Dynamics) -> None:
        self._table, self._library = MdCore.register_table(config), native.library()
        # This refuses a device that holds another core, and says how.
        Registers(device, self._table)
        self._raised: list[BaseException] = []
        self._transport, self._md, self._count = _transport(device, self._raised), c_void_p(), system.atoms
        build, report = _Build(native.number_format(config.engine), *build_fields(config)), native.Report()
        self._check(
            self._library.kiwicha_lj_md_open_build(*map(pointer, (self._md, self._transport, build))), report
        )
        self.close = weakref.finalize(self, self._library.kiwicha_lj_md_close, self._md)
        self._check(
            self._library.kiwicha_lj_md_load(self._md, *map(pointer, (system, dynamics, report))), report
        )

    def run(self, steps: int, before: Sums | None, after: Sums, report: native.Report) -> int:
        """Returns the library's status, which is `OK` or `OUT_OF_RANGE`."""
        first = None if before is None else pointer(before)
        status = self._library.kiwicha_lj_md_run(self._md, steps, first, pointer(after), pointer(report))
        if status != native.OUT_OF_RANGE:
            self._check(status, report)
        return status

    def read(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        positions, momenta = np.empty((2, self._count, 3))
        self._check(
            self._library.kiwicha_lj_md_read(self._md, pointer(positions), pointer(momenta)), native.Report()
        )
        return positions, momenta

    def _check(self, status: int, report: native.Report) -> None:
        if self._raised:
            raise self._raised.pop()
        if status == native.CORE_ERROR:
            flags = tuple(
                name for name, raised in self._table["errors"].unpack(report.errors).items() if raised
            )
            raise CoreError(f"the core flagged {', '.join(flags)}", flags)
        if status:
            raise (
                report.refusal()
                if report.message
                else OSError(f"the driver of lj-md stopped with status {status}")
            )

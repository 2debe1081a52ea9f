"""Runs on an `lj-md` core. The C library drives it, through a `Device`."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import MdConfig, MdCore

from ...device import Device, Registers
from ..c import native
from ..c.link import Link
from ..c.md import build_fields
from ..c.native import pointer


class CoreRun:
    """A system in the memory of a core."""

    def __init__(self, config: MdConfig, device: Device, system: Any, dynamics: Any) -> None:
        table, self._library, self._count = MdCore.register_table(config), native.library(), system.atoms
        # This refuses a device that holds another core, and says how.
        Registers(device, table)
        self._link, report = Link(device, table), native.new_report()
        opened, build = (
            native.ffi().new("kiwicha_lj_md **"),
            native.new("lj_md_build", **build_fields(config)),
        )
        self._link.check(self._library.kiwicha_lj_md_open_build(opened, self._link.transport, build))
        self._md = opened[0]
        self.close = weakref.finalize(self, self._library.kiwicha_lj_md_close, self._md)
        self._link.check(self._library.kiwicha_lj_md_load(self._md, system, dynamics, report), report)

    def run(self, steps: int, before: Any, after: Any, report: Any) -> int:
        """Returns the library's status, which is `OK` or `OUT_OF_RANGE`. `before` may be NULL."""
        status = self._library.kiwicha_lj_md_run(self._md, steps, before, after, report)
        if status != self._library.KIWICHA_OUT_OF_RANGE:
            self._link.check(status, report)
        return status

    def set_temperature(self, kt: float) -> None:
        report = native.new_report()
        self._link.check(self._library.kiwicha_lj_md_set_temperature(self._md, kt, report), report)

    def read(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        positions, momenta = np.empty((2, self._count, 3))
        self._link.check(self._library.kiwicha_lj_md_read(self._md, pointer(positions), pointer(momenta)))
        return positions, momenta

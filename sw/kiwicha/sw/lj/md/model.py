"""A moving system as the integers of `lj-md`."""

from typing import Any

import numpy as np

from kiwicha.hw.lj import MdConfig

from ..c import native
from ..c.md import build_fields


class Model:
    """`native` is the C library's `kiwicha_lj_md_model`, and the three arrays are those that it points to."""

    def __init__(self, config: MdConfig, system: Any, dynamics: Any) -> None:
        self.positions, self.momenta = np.zeros((2, system.atoms, 3), np.int64)
        self.species, report = np.zeros(system.atoms, np.uint8), native.new_report()
        library, build = native.library(), native.new("lj_md_build", **build_fields(config))
        self.native = native.ffi().gc(
            native.new("lj_md_model", **vars(self)), library.kiwicha_lj_md_free_model
        )
        if library.kiwicha_lj_md_encode(build, system, dynamics, self.native, report):
            raise native.refusal(report)

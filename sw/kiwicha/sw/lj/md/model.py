"""A moving system as the integers of `lj-md`, and the C library's structures for it."""

import ctypes
from ctypes import c_double, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np

from kiwicha.hw.lj import MdConfig

from ..c import native
from ..c.native import MOST_SPECIES, address, pointer


class Dynamics(ctypes.Structure):
    """`kiwicha_lj_dynamics`."""

    _fields_ = (
        ("masses", c_void_p),
        ("momenta", c_void_p),
        *((name, c_double) for name in ("dt", "kt", "damping")),
        ("seed", c_uint32),
        ("step", c_uint32),
        ("still_axes", c_uint32),
    )


class Sums(ctypes.Structure):
    """`kiwicha_lj_sample`."""

    _fields_ = (
        ("step", c_uint64),
        ("rebinnings", c_uint64),
        *((name, c_double) for name in ("potential", "kinetic", "pressure")),
        ("virial", c_double * 9),
    )


class Model(ctypes.Structure):
    """`kiwicha_lj_md_model`, with its arrays as `positions`, `momenta` and `species`."""

    _fields_ = (
        ("count", c_size_t),
        ("arrays", c_void_p * 3),
        ("lattice", c_int64 * 9),
        ("drift", c_int64 * MOST_SPECIES),
        ("noise", c_int64 * MOST_SPECIES),
        *((name, c_uint32) for name in ("friction", "move_limit", "seed", "step", "still_axes")),
        ("momentum_unit", c_double),
        ("volume", c_double),
        ("potential", native.Potential),
    )

    def __init__(self, config: MdConfig, system: native.System, dynamics: Dynamics) -> None:
        self.positions, self.momenta = np.zeros((2, system.atoms, 3), np.int64)
        self.species, report = np.zeros(system.atoms, np.uint8), native.Report()
        super().__init__(arrays=tuple(map(address, (self.positions, self.momenta, self.species))))
        arguments = (native.number_format(config.engine), system, dynamics, self, report)
        if native.library().kiwicha_lj_md_encode(*map(pointer, arguments)):
            raise report.refusal()

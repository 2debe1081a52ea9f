"""The C library as Python calls it. So Python, C and Fortran share one encoding and one planner."""

import ctypes
import functools
import os
import shlex
import subprocess
from ctypes import c_char, c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig, MdConfig
from kiwicha.hw.lj.engine.layout import PARAMETERS
from kiwicha.sim.cache import cached

from ...c.transport import transport_files
from ..neighbours import AtomsError
from ..potential import PairTable
from .engine import encoder_files, format_fields, planner_files, sources
from .md import md_files

OK, BAD_ARGUMENT, WRONG_CORE, NO_MEMORY, TRANSPORT_ERROR, CORE_ERROR, OUT_OF_RANGE = 0, 1, 4, 5, 6, 8, 9
MOST_SPECIES = 32
Format = c_int32 * 7


class System(ctypes.Structure):
    """`kiwicha_lj_system`."""

    _fields_ = (
        ("atoms", c_size_t),
        ("positions", c_void_p),
        ("species", c_void_p),
        ("cell", c_double * 9),
        ("periodic", c_int32 * 3),
        ("species_count", c_int32),
        ("tables", c_void_p * 3),
        ("shift", c_int32),
        ("first_number", c_int32),
    )

    @classmethod
    def of(cls, atoms: Atoms, kinds: NDArray[Any], table: PairTable, shift: bool) -> "System":
        positions, species = (
            np.ascontiguousarray(atoms.positions, float),
            np.ascontiguousarray(kinds, np.int32),
        )
        tables = np.array([table.epsilon, table.sigma, table.cutoff], float)
        rows = tuple(address(tables) + tables.strides[0] * row for row in range(3))
        cell, periodic = tuple(atoms.cell.array.ravel().tolist()), tuple(atoms.pbc.tolist())
        system = cls(
            len(species), address(positions), address(species), cell, periodic, len(table.cutoff), rows, shift
        )
        # The structure has only their addresses.
        system.arrays = positions, species, tables
        return system


class Report(ctypes.Structure):
    """`kiwicha_lj_report`."""

    _fields_ = (
        ("sums", c_double * 10),
        ("pairs", c_uint64),
        ("cycles", c_uint64),
        ("atoms", c_int64 * 2),
        ("errors", c_uint32),
        ("message", c_char * 200),
    )

    def __init__(self) -> None:
        super().__init__(atoms=(-1, -1))

    def refusal(self) -> InputError:
        atoms = [atom for atom in self.atoms if atom >= 0]
        return AtomsError(self.message.decode(), atoms) if atoms else InputError(self.message.decode())


class Potential(ctypes.Structure):
    """`kiwicha_lj_potential`. The three units are what 1 stands for."""

    _fields_ = (
        ("length_unit", c_double),
        ("force_unit", c_double),
        ("energy_unit", c_double),
        ("species_count", c_int32),
        ("words", c_int64 * (MOST_SPECIES**2 * len(PARAMETERS))),
    )

    def matrices(self) -> NDArray[np.int64]:
        """For each of `PARAMETERS`, a matrix over the species."""
        count = self.species_count
        words = np.frombuffer(self.words, np.int64, count * count * len(PARAMETERS))
        return words.reshape(count, count, -1).transpose(2, 0, 1)


def address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def pointer(value: Any) -> Any:
    """An array or a structure, as an argument."""
    return c_void_p(address(value)) if isinstance(value, np.ndarray) else ctypes.byref(value)


@functools.cache
def number_format(config: EngineConfig) -> Any:
    return Format(*format_fields(config).values())


@functools.cache
def library() -> ctypes.CDLL:
    """Compiled on first use. It takes a core's configuration as an argument, so one serves all."""
    files = transport_files() | encoder_files() | planner_files() | md_files(MdConfig()) | sources("_bonds.c")
    del files["kiwicha_virtual.c"]

    def build(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        compiled = [folder / name for name in files if name.endswith(".c")]
        compiler = shlex.split(os.environ.get("CC") or "cc")
        # A fused multiply-add would round differently from machine to machine.
        options = ["-std=c99", "-O3", "-ffp-contract=off", "-shared", "-fPIC", "-o", folder / "planner.so"]
        try:
            subprocess.run(
                [*compiler, *options, *compiled, "-lm"], check=True, capture_output=True, text=True
            )
        except FileNotFoundError:
            raise OSError(f"{compiler[0]} is missing; install a C compiler, or name one in CC") from None
        except subprocess.CalledProcessError as error:
            raise OSError(f"{compiler[0]} could not build the planner: {error.stderr[-2000:]}") from None

    loaded = ctypes.CDLL(str(cached("planner", files, build) / "planner.so"))
    loaded.kiwicha_lj_new_plan.restype = c_void_p
    return loaded

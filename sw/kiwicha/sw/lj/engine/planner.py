"""Cut a configuration into jobs. The C library does that, so Python, C and Fortran share one planner."""

import ctypes
import functools
import os
import shlex
import subprocess
from collections.abc import Callable
from ctypes import c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine.config import BLOCK
from kiwicha.sim.cache import cached

from ...c.transport import packaged, write_files
from ..c.engine import PLANNER_FILES, target_fields
from .grid import Grid, Sums, too_thin

LEAST_MEMORY = 8192
_OK, _BAD_ARGUMENT, _NO_MEMORY, _CORE_ERROR, _OUT_OF_RANGE = 0, 1, 5, 8, 9
_Run = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint32, c_void_p, c_uint32, c_void_p, c_double)


class Job(NamedTuple):
    """The banks of atoms and of commands, in whole blocks, and the share of the call done after it."""

    atoms: bytes
    commands: bytes
    done: float = 1.0


class _Target(ctypes.Structure):
    _fields_ = (("shape", c_int32 * 5), ("memory_bytes", c_uint64), ("context", c_void_p), ("run", _Run))


class _Grid(ctypes.Structure):
    _fields_ = (
        ("count", c_size_t),
        ("positions", c_void_p),
        ("species", c_void_p),
        ("lattice", c_int64 * 9),
        ("point", c_int32),
    )


@functools.cache
def _sweep() -> Any:
    """`kiwicha_lj_sweep`, compiled on first use."""
    sources = packaged("kiwicha.sw.c", "kiwicha.h", "kiwicha_try.h") | packaged(
        "kiwicha.sw.lj.c", *PLANNER_FILES
    )

    def build(folder: Path) -> None:
        files = [path for path in write_files(folder, sources) if path.suffix == ".c"]
        compiler = shlex.split(os.environ.get("CC") or "cc")
        options = ["-std=c99", "-O2", "-shared", "-fPIC", "-o", folder / "planner.so"]
        try:
            subprocess.run([*compiler, *options, *files, "-lm"], check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise OSError(f"{compiler[0]} is missing; install a C compiler, or name one in CC") from None
        except subprocess.CalledProcessError as error:
            raise OSError(f"{compiler[0]} could not build the planner: {error.stderr[-2000:]}") from None

    function = ctypes.CDLL(str(cached("planner", sources, build) / "planner.so")).kiwicha_lj_sweep
    function.argtypes = [c_void_p] * 4
    return function


def run_jobs(
    config: EngineConfig, grid: Grid, sums: Sums, memory_bytes: int, run: Callable[[Job], tuple[bytes, bool]]
) -> None:
    """Add every job's forces and marks to `sums`. `run` gives a job's results, and whether to go on."""
    if memory_bytes < LEAST_MEMORY:
        raise InputError(f"lj-engine needs {LEAST_MEMORY} bytes of memory, not {memory_bytes}")
    raised: list[BaseException] = []

    def callback(
        _: Any, atoms: int, atom_blocks: int, commands: int, blocks: int, into: int, done: float
    ) -> int:
        try:
            records = ctypes.string_at(atoms, atom_blocks * BLOCK * config.precision.record_bits // 8)
            results, going = run(Job(records, ctypes.string_at(commands, blocks * BLOCK * 4), done))
            if len(results) != (size := atom_blocks * BLOCK * config.result_bytes):
                raise OSError(f"the device gave {len(results)} bytes of results, not {size}")
            ctypes.memmove(into, results, size)
        # An exception cannot pass through C, and Ctrl-C is one too.
        except BaseException as error:
            raised.append(error)
            return _CORE_ERROR
        return _OK if going else _OUT_OF_RANGE

    target = _Target(tuple(target_fields(config).values()), memory_bytes, None, _Run(callback))
    lattice, point = tuple(grid.lattice.ravel().tolist()), config.precision.position_fraction
    given = _Grid(len(grid.positions), grid.positions.ctypes.data, grid.species.ctypes.data, lattice, point)
    status = _sweep()(
        ctypes.byref(target), ctypes.byref(given), sums.forces.ctypes.data, sums.marks.ctypes.data
    )
    if raised:
        raise raised[0]
    if status == _BAD_ARGUMENT:
        raise too_thin()
    if status == _NO_MEMORY:
        raise MemoryError(f"sorting {len(grid.positions):,} atoms into cells")
    if status not in (_OK, _OUT_OF_RANGE):
        raise OSError(f"the planner stopped with status {status}")

"""Cut a configuration into jobs, and keep them for the next call. The C library does both."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig
from kiwicha.hw.lj.engine.config import BLOCK

from ..c import native
from ..c.engine import target_fields
from ..c.native import pointer
from .grid import EngineGrid, Sums

LEAST_MEMORY = 8192
_Run = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint32, c_void_p, c_uint32, POINTER(c_char_p), c_double)


class Job(NamedTuple):
    """The banks of atoms and of commands, in whole blocks, and the share of the call done after it."""

    atoms: bytes
    commands: bytes
    done: float = 1.0


class _Target(ctypes.Structure):
    _fields_ = (("shape", c_int32 * 5), ("memory_bytes", c_uint64), ("context", c_void_p), ("run", _Run))


class Plan:
    """The jobs for one core. They are made anew when the cell changes, or an atom has moved half a skin."""

    def __init__(self, config: EngineConfig, memory_bytes: int) -> None:
        if memory_bytes < LEAST_MEMORY:
            raise InputError(f"lj-engine needs {LEAST_MEMORY} bytes of memory, not {memory_bytes}")
        self._library, self._plan = native.library(), c_void_p(native.library().kiwicha_lj_new_plan())
        if not self._plan:
            raise MemoryError("making a plan")
        weakref.finalize(self, self._library.kiwicha_lj_free_plan, self._plan)
        self._calls = _Calls(config)
        self._target = _Target(tuple(target_fields(config).values()), memory_bytes, None, _Run(self._calls))

    @property
    def made(self) -> int:
        """How many plans there have been."""
        return ctypes.cast(self._plan, POINTER(c_uint64))[0]

    def run_jobs(self, grid: EngineGrid, sums: Sums, run: Callable[[Job], tuple[bytes, bool]]) -> None:
        """Put all jobs' forces and marks into `sums`. `run` gives a job's results, and whether to go on."""
        calls, arguments = self._calls, (self._target, grid.native, sums.forces, sums.marks)
        calls.run = run
        status = self._library.kiwicha_lj_compute(self._plan, *map(pointer, arguments))
        calls.run = None
        if calls.raised:
            raise calls.raised.pop()
        if status == native.BAD_ARGUMENT:
            raise InputError(
                "the cell is more than 256 times thinner than the cutoff; check the units of both"
            )
        if status == native.NO_MEMORY:
            raise MemoryError(f"sorting {len(grid.positions):,} atoms into cells")
        if status not in (native.OK, native.OUT_OF_RANGE):
            raise OSError(f"the planner stopped with status {status}")


class _Calls:
    """What the library calls for each job."""

    def __init__(self, config: EngineConfig) -> None:
        self._record_bytes, self._result_bytes = config.precision.record_bits // 8, config.result_bytes
        self.run: Any = None
        self._results = b""
        self.raised: list[BaseException] = []

    def __call__(
        self, _: Any, atoms: int, atom_blocks: int, commands: int, blocks: int, into: Any, done: float
    ) -> int:
        try:
            records = ctypes.string_at(atoms, atom_blocks * BLOCK * self._record_bytes)
            results, going = self.run(Job(records, ctypes.string_at(commands, blocks * BLOCK * 4), done))
            if len(results) != (size := atom_blocks * BLOCK * self._result_bytes):
                raise OSError(f"the device gave {len(results)} bytes of results, not {size}")
            into[0] = self._results = bytes(results)
        # An exception cannot pass through C, and Ctrl-C is one too.
        except BaseException as error:
            self.raised.append(error)
            return native.CORE_ERROR
        return native.OK if going else native.OUT_OF_RANGE

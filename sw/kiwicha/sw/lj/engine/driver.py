"""Jobs on an `lj-engine` core."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import EngineConfig, EngineCore
from kiwicha.hw.lj.engine.config import BLOCK
from kiwicha.hw.lj.engine.layout import PARAMETERS
from kiwicha.hw.lj.engine.registers import TOTALS

from ...device import CoreError, Device, Registers, memory_base
from ...progress import Progress
from ..meter import Meter
from .grid import EngineGrid, Sums
from .planner import Job, Plan

_CYCLES_A_BYTE_AT_WORST = 100_000


class EngineDriver:
    """Loads parameters and runs jobs. It keeps what it loaded in mind, so give each core one driver."""

    def __init__(self, device: Device, config: EngineConfig) -> None:
        self._device, self._config = device if isinstance(device, Meter) else Meter(device), config
        self.registers = Registers(device, EngineCore.register_table(config))
        self._base = memory_base(device)
        self._loaded: dict[int, int] = {}
        self._loaded_bytes: list[bytes] = []
        self._timeout: int | None = None
        self.plan = Plan(config, device.memory_bytes)
        words = range(config.precision.total_bits // 32)
        names = [*(f"{name}_{word}" for name in TOTALS for word in words), "pairs", "close_pairs"]
        self._totals = [self.registers.table[name].offset for name in names]

    def sums(self, grid: EngineGrid, *, close_pairs: int = 0, progress: Progress | None = None) -> Sums:
        """All jobs of a configuration. It stops early once more than `close_pairs` pairs were too close."""
        sums = Sums.zero(len(grid.positions))
        sums.cycles = 0

        def run(job: Job) -> tuple[bytes, bool]:
            self.start(job)
            results = self.finish(job, sums)
            if progress:
                progress("Atoms", round(job.done * len(sums.marks)), len(sums.marks))
            return results, sums.close_pairs <= close_pairs

        self._settle()
        self.load(grid.parameters)
        self.plan.run_jobs(grid, sums, run)
        return sums

    def load(self, parameters: Mapping[str, NDArray[Any]]) -> None:
        """Write the words that differ from those that the core holds."""
        registers, as_bytes = self.registers, [matrix.tobytes() for matrix in parameters.values()]
        if as_bytes == self._loaded_bytes:
            return
        self._loaded_bytes = []
        for name, matrix in parameters.items():
            for (first, second), value in np.ndenumerate(matrix):
                address = first | second << 8 | PARAMETERS.index(name) << 16
                if self._loaded.pop(address, None) != (word := int(value) % 2**64):
                    registers["parameter_high"], registers["parameter_low"] = divmod(word, 2**32)
                    registers["parameter_address"] = address
                self._loaded[address] = word
        self._loaded_bytes = as_bytes

    def start(self, job: Job) -> None:
        """The atoms lie at the start of memory, then the commands, then the results."""
        registers, size = self.registers, len(job.atoms) + len(job.commands)
        self._device.write_memory(self._base, job.atoms)
        self._device.write_memory(self._base + len(job.atoms), job.commands)
        for name, offset in ("atoms", 0), ("commands", len(job.atoms)), ("results", size):
            registers[name] = self._base + offset
        registers["atom_blocks"] = self._atoms(job) // BLOCK
        registers["command_blocks"] = len(job.commands) // 4 // BLOCK
        self._timeout = _CYCLES_A_BYTE_AT_WORST * (size + 1000)
        registers.start()

    def finish(self, job: Job, sums: Sums) -> bytes:
        """Wait, add the totals to `sums`, and return the results. A marked atom is no error here."""
        registers, flags = self.registers, ()
        try:
            cycles = registers.finish(self._timeout or 0)
        except CoreError as error:
            if not set(flags := error.flags) <= {"too_close", "overflow"}:
                raise
            cycles = registers["cycles_low"] | registers["cycles_high"] << 32
        self._timeout = None
        size = self._atoms(job) * self._config.result_bytes
        results = self._device.read_memory(self._base + len(job.atoms) + len(job.commands), size)
        if "overflow" in flags and not (np.frombuffer(results, "<i8") & 2).any():
            raise CoreError("the energy or the virial overflowed", flags)

        *words, pairs, close_pairs = self._device.read_registers(self._totals)
        raw, size = struct.pack(f"<{len(words)}I", *words), 4 * len(words) // len(TOTALS)
        for index in range(len(TOTALS)):
            sums.totals[index] += int.from_bytes(
                raw[index * size : (index + 1) * size], "little", signed=True
            )
        sums.pairs, sums.close_pairs = sums.pairs + pairs, sums.close_pairs + close_pairs
        sums.cycles = (sums.cycles or 0) + cycles
        return results

    def _settle(self) -> None:
        """A job that was interrupted may still run, and would overwrite the next."""
        if self.registers["status"]:
            self._device.wait(self._timeout or _CYCLES_A_BYTE_AT_WORST * self._device.memory_bytes)
        self.registers.take_errors()

    def _atoms(self, job: Job) -> int:
        return 8 * len(job.atoms) // self._config.precision.record_bits

"""Jobs on an `lj-pair` core."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import PairConfig, PairCore
from kiwicha.hw.lj.config import BANKS

from ..device import CoreError, Device, Registers, memory_base
from .encoding import Operands, operand_type, result_type

# Banks of whole blocks of this many pairs are aligned for the widest memory port.
_BLOCK = 32
_CYCLES_A_PAIR_AT_WORST = 10_000


class PairDriver:
    """Lays the four banks out in a device's memory, and runs jobs of up to `capacity` pairs."""

    def __init__(self, device: Device, config: PairConfig) -> None:
        self._device, self._config = device, config
        self._registers = Registers(device, PairCore.register_table(config))
        operand_bytes = config.operand_bits // 8
        pair_bytes = 3 * operand_bytes + config.result_bits // 8
        self.capacity = device.memory_bytes // pair_bytes // _BLOCK * _BLOCK
        if not self.capacity:
            raise InputError(
                f"lj-pair needs {_BLOCK * pair_bytes} bytes of memory, not {device.memory_bytes}"
            )
        self._addresses = [
            memory_base(device) + index * self.capacity * operand_bytes for index in range(len(BANKS))
        ]

    def run(self, operands: Operands) -> tuple[NDArray[Any], int]:
        """The results of one job, and its cycles from start to done.

        A pair that is out of range is no error here: its results say so themselves.
        """
        device, registers, count = self._device, self._registers, len(operands.distance)
        if count > self.capacity or any(len(bank) != count for bank in operands):
            raise ValueError(f"a job takes three banks of one length, at most {self.capacity}")
        for address, bank in zip(self._addresses, operands, strict=False):
            device.write_memory(address, bank.astype(operand_type(self._config), casting="equiv").tobytes())
        for name, address in zip(BANKS, self._addresses, strict=True):
            registers[name] = address
        registers["count"] = count
        registers.start()
        try:
            registers.finish(_CYCLES_A_PAIR_AT_WORST * (count + 1000))
        except CoreError as error:
            if error.flags != ("out_of_range",):
                raise
        raw = device.read_memory(self._addresses[-1], count * self._config.result_bits // 8)
        cycles = registers["cycles_low"] | registers["cycles_high"] << 32
        return np.frombuffer(raw, result_type(self._config)).reshape(count, 2), cycles

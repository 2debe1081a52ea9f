"""The memory's checks find each fault that is planted in a model of it."""

import numpy as np
import pytest

from kiwicha.sw.device import MemoryFault, check_memory
from kiwicha.sw.device.memory_check import check_wiring

BITS = 21


class Memory:
    """Sixteen bits wide, as the board's is. `place` spoils an address, and `value` a byte at one."""

    memory_base, memory_bytes = 0x40000000, 1 << BITS

    def __init__(self, place=lambda at: at, value=lambda at, byte: byte, masks=True):
        self._place, self._value, self._masks = place, value, masks
        self._cells = np.zeros(self.memory_bytes, np.uint8)

    def _offsets(self, address, length):
        assert self.memory_base <= address <= address + length <= self.memory_base + self.memory_bytes
        return np.arange(length) + address - self.memory_base

    def write_memory(self, address, data):
        at = self._offsets(address, len(data))
        if not self._masks:
            self._cells[at ^ 1] = 0
        self._cells[self._place(at)] = self._value(at, np.frombuffer(data, np.uint8))

    def read_memory(self, address, length):
        return self._cells[self._place(self._offsets(address, length))].tobytes()


def test_a_sound_memory_passes():
    check_wiring(Memory())
    check_memory(Memory())


def test_the_quick_check_finds_each_bad_line():
    faulty = [Memory(masks=False)]
    for bit in range(BITS):
        faulty += [Memory(lambda at, bit=bit: at | 1 << bit), Memory(lambda at, bit=bit: at & ~(1 << bit))]
    for lane, bit in np.ndindex(2, 8):
        faulty.append(Memory(value=lambda at, byte, lane=lane, bit=bit: byte | (at % 2 == lane) << bit))
    for memory in faulty:
        with pytest.raises(MemoryFault, match="memory is faulty"):
            check_wiring(memory)


@pytest.mark.parametrize("stuck", [0, 1])
def test_the_full_check_finds_one_stuck_bit_and_names_its_byte(stuck):
    memory = Memory(value=lambda at, byte: np.where(at == 0x123457, byte & 0xFE | stuck, byte))
    check_memory(memory, 1 << 20)
    with pytest.raises(MemoryFault, match=r"1 of .* at 0x40123457"):
        check_memory(memory)

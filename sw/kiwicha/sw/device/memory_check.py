"""Checks that a board's memory works, which overwrite it."""

from collections.abc import Iterator

import numpy as np

from ..progress import Progress, quiet
from .protocol import Device, memory_base
from .tasks import Access, TaskQueue

_BLOCK = 64
_CHUNK = 1 << 20


class MemoryFault(OSError):
    """A device's memory did not hold what was written to it."""


def _compare(address: int, written: bytes, found: bytes) -> None:
    if found != written:
        wrong = np.flatnonzero(np.frombuffer(found, np.uint8) != np.frombuffer(written, np.uint8))
        at = int(wrong[0])
        raise MemoryFault(
            f"the board's memory is faulty: {len(wrong):,} of {len(written):,} bytes are wrong, and the "
            f"first, at {address + at:#x}, reads {found[at]:#04x} for {written[at]:#04x}; reset the board, "
            "which trains its DRAM again"
        )


def check_wiring(device: Device) -> None:
    """Raise `MemoryFault` if a line of data, of address or of the byte mask is stuck, open or shorted.

    The values are new each time, so that those of an earlier check cannot hide a write that failed. It
    leaves zeros in their place.
    """
    base, size, random = memory_base(device), device.memory_bytes, np.random.default_rng()
    walking = np.packbits(np.eye(64, dtype=np.uint8)).tobytes()
    patterns = bytearray((walking + bytes(~byte & 255 for byte in walking) + random.bytes(1024))[:size])
    queue, stores = TaskQueue(device), [Access.store(base, bytes(patterns))]
    for at in range(1, min(17 * 4, size), 17):
        patterns[at] ^= 255
        stores.append(Access.store(base + at, bytes(patterns[at : at + 1])))
    _compare(base, bytes(patterns), *queue.run([*stores, Access.load(base, len(patterns))]))

    offsets = {0, size - _BLOCK, *(1 << bit for bit in range(6, (size - 2 * _BLOCK).bit_length()))}
    blocks = {base + offset: random.bytes(_BLOCK) for offset in sorted(offsets)}
    stores = [Access.store(address, block) for address, block in blocks.items()]
    found = queue.run([*stores, *(Access.load(address, _BLOCK) for address in blocks)])
    for (address, block), read in zip(blocks.items(), found, strict=True):
        _compare(address, block, read)
    queue.run(
        [Access.store(address, bytes(len(block))) for address, block in (*blocks.items(), (base, patterns))]
    )


def check_memory(device: Device, length: int | None = None, *, progress: Progress = quiet) -> None:
    """Fill the first `length` bytes, or all, with random data and read them back; then with its inverse.

    So every bit holds both values. Raises `MemoryFault`.
    """
    base, seed = memory_base(device), np.random.SeedSequence()
    length = device.memory_bytes if length is None else length

    def chunks(what: str, flip: int) -> Iterator[tuple[int, bytes]]:
        random = np.random.default_rng(seed)
        for start in range(0, length, _CHUNK):
            progress(what, start, length)
            values = np.frombuffer(random.bytes(min(_CHUNK, length - start)), np.uint8)
            yield base + start, (values ^ flip).tobytes()

    for flip in 0, 255:
        for address, chunk in chunks("Writing", flip):
            device.write_memory(address, chunk)
        for address, chunk in chunks("Reading", flip):
            _compare(address, chunk, device.read_memory(address, len(chunk)))

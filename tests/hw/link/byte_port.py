"""The bridge's side of a `BytePort`, for cocotb."""

import random

from cocotb.triggers import ClockCycles, RisingEdge


async def access(dut, port, address, data=None, count=0, patience=400):
    """Write `data`, or read `count` bytes. Returns the bytes that were moved, and why it stopped early."""

    def pin(name):
        return getattr(dut, f"{port}_{name}")

    moved = bytearray()
    for index in range(len(data) if data else count):
        pin("address").value, pin("index").value = address, index
        pin("write").value, pin("write_data").value = bool(data), data[index] if data else 0
        await ClockCycles(dut.aclk, random.choice([2, 2, 5]))
        pin("valid").value = 1
        for _ in range(patience):
            await RisingEdge(dut.aclk)
            if pin("ready").value:
                break
        pin("valid").value = 0
        if not pin("ready").value or pin("refused").value:
            return bytes(moved), "refused" if pin("ready").value else "stalled"
        moved.append(data[index] if data else int(pin("read_data").value))
    return bytes(moved), None

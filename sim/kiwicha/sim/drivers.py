"""cocotb drivers for the ports of emitted blocks.

A block's Amaranth stream `i` has the ports `i_payload`, `i_valid` and, unless it never stalls,
`i_ready`. Payloads are unsigned integers: pack them with their layout.
"""

import random
from collections.abc import Iterable, Iterator
from typing import Any

from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

__all__ = ["receive", "send", "start"]


async def start(dut: Any) -> None:
    """Start `aclk`, and reset the design."""
    Clock(dut.aclk, 10, "ns").start()
    dut.aresetn.value = 0
    await ClockCycles(dut.aclk, 4)
    dut.aresetn.value = 1
    await RisingEdge(dut.aclk)


def pauses(chance: float) -> Iterator[bool]:
    """Random stalls, as cocotbext-axi's `set_pause_generator` takes them. cocotb seeds them."""
    while True:
        yield random.random() < chance


async def send(dut: Any, stream: str, payloads: Iterable[int], *, stall: float = 0.3) -> None:
    """Offer `payloads` in order, idling at random."""
    valid, ready = getattr(dut, f"{stream}_valid"), getattr(dut, f"{stream}_ready", None)
    for payload in payloads:
        while random.random() < stall:
            valid.value = 0
            await RisingEdge(dut.aclk)
        valid.value = 1
        getattr(dut, f"{stream}_payload").value = payload
        await RisingEdge(dut.aclk)
        while ready is not None and not ready.value:
            await RisingEdge(dut.aclk)
    valid.value = 0


async def receive(
    dut: Any, stream: str, count: int, *, stall: float = 0.3, patience: int = 5000
) -> list[int]:
    """Take `count` payloads under random back-pressure. Fails after `patience` cycles without one."""
    valid, ready = getattr(dut, f"{stream}_valid"), getattr(dut, f"{stream}_ready", None)
    payloads: list[int] = []
    waited, offered = 0, None
    while len(payloads) < count:
        taking = ready is None or random.random() >= stall
        if ready is not None:
            ready.value = taking
        await RisingEdge(dut.aclk)
        payload = int(getattr(dut, f"{stream}_payload").value) if valid.value else None
        assert offered in (None, payload), f"{stream} changed before it was accepted"
        offered, waited = None if taking else payload, waited + 1
        if taking and payload is not None:
            payloads.append(payload)
            waited = 0
        assert waited < patience, f"{stream} gave {len(payloads)} of {count} payloads"
    if ready is not None:
        ready.value = 0
    return payloads

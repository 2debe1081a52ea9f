"""The registers that every core starts with: identity, start and done, errors, cycles."""

from collections.abc import Iterable
from typing import Any

from amaranth import Module, Signal

from .register_file import RegisterFile
from .registers import Access, Field, Register, RegisterTable

_QUICK_BITS = 8
"""Of the count of cycles. Their carry is known a cycle ahead, which shortens the chain of the others."""


def control_table(
    *,
    identity: bytes,
    fingerprint: int,
    errors: Iterable[Field],
    registers: Iterable[Register],
    address_bits: int = 12,
) -> RegisterTable:
    """The common registers, then a core's own `registers` (from offset 0x40).

    `identity` is four ASCII characters, `fingerprint` the configuration's, and `errors` the core's
    own sticky flags.
    """
    start = Field("start", "Start a job, and clear `done` and the counters")
    busy = Field("busy", "A job is running")
    done = Field("done", "The last job has ended")
    enables = (Field("done", "Raise `irq` on `done`"), Field("error", "Raise `irq` on any error"))
    flags = (Field("start_while_busy", "A start came during a job, and was ignored"), *errors)
    name = int.from_bytes(identity, "big")
    common = [
        Register(0x00, "identity", Access.READ, f"`{identity.decode()}` in ASCII", init=name),
        Register(0x04, "config", Access.READ, "Fingerprint of the configuration", init=fingerprint),
        Register(0x08, "control", Access.PULSE, "Commands", (start,)),
        Register(0x0C, "status", Access.READ, "State", (busy,)),
        Register(0x10, "events", Access.STICKY, "Events", (done,)),
        Register(0x14, "errors", Access.STICKY, "Error flags", flags),
        Register(0x18, "irq_enable", Access.READ_WRITE, "Interrupt sources", enables, init=0b01),
        Register(0x20, "cycles_low", Access.READ, "Cycles from start to done, bits 31:0"),
        Register(0x24, "cycles_high", Access.READ, "Cycles from start to done, bits 63:32"),
    ]
    return RegisterTable([*common, *registers], address_bits=address_bits)


class Control(RegisterFile):
    """A register file for a `control_table`, with the common registers at work.

    `start` is high for one cycle when a job begins, and `busy` from the next cycle until the one
    after the core raises `finish`. The core raises errors through `set["errors"]`.
    """

    def __init__(self, table: RegisterTable) -> None:
        super().__init__(table)
        self.start, self.finish, self.busy, self.irq = Signal(), Signal(), Signal(), Signal()

    def elaborate(self, platform: Any) -> Module:
        m = super().elaborate(platform)
        asked, cycles, carry = self.value["control"].start, Signal(64), Signal(reset_less=True)
        quick, slow = cycles[:_QUICK_BITS], cycles[_QUICK_BITS:]
        m.d.comb += self.start.eq(asked & ~self.busy)
        m.d.comb += self.set["errors"].start_while_busy.eq(asked & self.busy)
        m.d.comb += self.set["events"].done.eq(self.busy & self.finish)
        m.d.comb += self.value["status"].busy.eq(self.busy)
        m.d.comb += [self.value["cycles_low"].eq(cycles[:32]), self.value["cycles_high"].eq(cycles[32:])]

        done, enable = self.value["events"].done, self.value["irq_enable"]
        m.d.sync += self.irq.eq(done & enable.done | self.value["errors"].as_value().any() & enable.error)
        with m.If(self.start):
            m.d.sync += [self.busy.eq(1), cycles.eq(1), carry.eq(0), done.eq(0), self.irq.eq(0)]
        with m.Elif(self.busy):
            m.d.sync += [self.busy.eq(~self.finish), quick.eq(quick + 1), slow.eq(slow + carry)]
            m.d.sync += carry.eq(quick == (1 << _QUICK_BITS) - 2)
        return m

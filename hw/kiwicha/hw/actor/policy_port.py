"""The port through which an `Actor` takes its policy, and a block that feeds it from a stream."""

from amaranth import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.bundle import Bundle
from .layout import WORD_BITS

POLICY_PORT = wiring.Signature(
    {
        "write": Out(1),
        "address": Out(WORD_BITS),
        "word": Out(WORD_BITS),
        "commit": Out(1),
        "pending": In(1),
        "loaded": In(1),
        "refused": In(1),
    }
)
"""`write` stores `word` at `address` of the shadow bank. `commit` asks for a swap, and `pending` is high
until it happens. `refused` pulses after a write that was dropped: outside the memories, or while pending.
"""

POLICY_WRITE = data.StructLayout({"word": WORD_BITS, "address": WORD_BITS, "commit": 1})


class PolicyPort(wiring.Component):
    """Load an `Actor` from a stream, with no registers and no processor: connect `policy` to the actor's.

    Each item on `i` writes a word, `latency` cycles later, and with `commit` then asks for the swap. `i`
    takes an item a cycle, and waits while a swap does, so that no word is dropped.
    `kiwicha.sw.actor.policy_writes` makes the items.
    """

    latency = 1
    i: stream.Interface
    policy: Bundle

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(POLICY_WRITE)), "policy": Out(POLICY_PORT)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        item, policy, accepted = self.i.payload, self.policy, self.i.valid & self.i.ready
        m.d.comb += self.i.ready.eq(~policy.commit & ~policy.pending)
        m.d.sync += [policy.write.eq(accepted), policy.commit.eq(accepted & item.commit)]
        m.d.sync += [policy.word.eq(item.word), policy.address.eq(item.address)]
        return m

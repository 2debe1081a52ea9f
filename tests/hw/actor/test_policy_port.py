"""An `Actor` that a `PolicyPort` loads from a stream, with no registers."""

import cocotb
import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from cocotb.triggers import ClockCycles

from kiwicha.hw.actor import Actor, ActorConfig, PolicyPort
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.actor import policy_writes
from tests.hw.actor.test_actor import packed
from tests.hw.resets import check_reset
from tests.support import simulate
from tests.sw.actor.policies import random_integers, random_words

CONFIG = ActorConfig(max_inputs=3, max_layers=2, max_width=4, max_actions=2, multipliers=4, tables=1)


class Loaded(wiring.Component):
    def __init__(self):
        self.actor, self.port = Actor(CONFIG), PolicyPort()
        states, actions, writes = self.actor.i, self.actor.o, self.port.i
        members = {"i": In(states.signature.flip()), "writes": In(writes.signature.flip())}
        super().__init__(members | {"o": Out(actions.signature), "refused": Out(1)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.actor, m.submodules.port = self.actor, self.port
        wiring.connect(m, wiring.flipped(self.writes), self.port.i)
        wiring.connect(m, self.port.policy, self.actor.policy)
        wiring.connect(m, wiring.flipped(self.i), self.actor.i)
        wiring.connect(m, self.actor.o, wiring.flipped(self.o))
        m.d.sync += self.refused.eq(self.refused | self.actor.policy.refused)
        return m


@cocotb.test()
async def policies_follow_each_other_while_states_flow(dut):
    await check_reset(dut, "refused")
    await start(dut)
    rng = np.random.default_rng(1)
    policies, words = [random_integers(CONFIG, (3, 4, 2), rng) for _ in range(4)], random_words(rng, 1, 3)
    answers = [packed(policy.infer(words)[0])[0] for policy in policies]
    first, *others = (packed(policy_writes(policy, CONFIG).view("<i4")) for policy in policies)
    await send(dut, "writes", first)
    await ClockCycles(dut.aclk, PolicyPort.latency + 1)

    loading = cocotb.start_soon(send(dut, "writes", [item for items in others for item in items], stall=0))
    seen = []
    while seen[-1:] != answers[-1:] and len(seen) < 100:
        await send(dut, "i", packed(words))
        seen += await receive(dut, "o", 1)
    await loading
    order = [answers.index(action) for action in seen]
    assert (order == sorted(order), order[0], order[-1], dut.refused.value) == (True, 0, 3, 0)


@pytest.mark.long
@pytest.mark.cocotb
def test_policy_port():
    simulate(Loaded(), __file__)

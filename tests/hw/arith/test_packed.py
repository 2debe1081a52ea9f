"""Two products in one multiplier: the arithmetic, both cores with it, and what Yosys makes of it."""

import dataclasses
import itertools
import random

import cocotb
import numpy as np
import pytest
from amaranth import Cat, Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.actor import ActorConfig, ActorCore
from kiwicha.hw.actor.lane import PackedDotProducts
from kiwicha.hw.arith.packed import packed_products
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.actor import ActorDriver
from kiwicha.sw.device import open_device
from kiwicha.sw.flow import map_resources
from tests.hw.dla.random_layers import CONFIGS
from tests.hw.dla.test_random_layers import check
from tests.support import simulate
from tests.sw.actor.policies import random_integers, random_words

ACTOR = ActorConfig(
    max_inputs=8, max_layers=3, max_width=16, multipliers=16, activation_bits=8, pack_products=True
)


class Products(wiring.Component):
    i: In(stream.Signature(24, always_ready=True))
    o: Out(stream.Signature(32, always_ready=True))

    def elaborate(self, platform):
        m = Module()
        factors = (self.i.payload.word_select(at, 8).as_signed() for at in range(3))
        m.d.comb += self.o.payload.eq(Cat(packed_products(m, *factors)))
        m.d.sync += self.o.valid.eq(self.i.valid)
        return m


@cocotb.test()
async def both_are_exact(dut):
    dut.i_valid.value = 0
    await start(dut)
    cases = list(itertools.product((-128, -127, -1, 0, 1, 127), repeat=3))
    cases += [[random.randrange(-128, 128) for _ in range(3)] for _ in range(1000)]
    cocotb.start_soon(send(dut, "i", [a % 256 | b % 256 << 8 | c % 256 << 16 for a, b, c in cases]))
    assert await receive(dut, "o", len(cases)) == [a * b % 65536 | a * c % 65536 << 16 for a, b, c in cases]


@pytest.mark.cocotb
def test_products():
    simulate(Products(), __file__)


def test_a_packed_dla_equals_the_reference():
    for seed in range(12):
        check(dataclasses.replace(CONFIGS["bytes"], pack_products=True), seed)


def test_a_packed_actor_equals_the_reference():
    rng = np.random.default_rng(0)
    with open_device(ActorCore, ACTOR, stall=0.3) as device:
        driver = ActorDriver(device, ACTOR)
        for sizes in (8, 16, 16, 4), (3, 7, 1), (5, 2):
            policy, words = random_integers(ACTOR, sizes, rng), random_words(rng, 50, sizes[0])
            driver.load(policy)
            assert np.array_equal(driver.infer(words), policy.infer(words)[0])


@pytest.mark.parametrize("family", ["7series", "ultrascale+"])
def test_yosys_uses_one_dsp48_for_two_products(family):
    assert map_resources(PackedDotProducts(ACTOR), family).dsps == ACTOR.fan_in


@pytest.mark.parametrize("kind", [ActorConfig, DlaConfig])
def test_it_is_for_bytes_and_has_a_fingerprint_of_its_own(kind):
    with pytest.raises(InputError, match="activation_bits=8"):
        kind(pack_products=True)
    assert kind(activation_bits=8, pack_products=True).fingerprint != kind(activation_bits=8).fingerprint

"""The blocks around the actor, each against its reference."""

import random
from itertools import islice

import cocotb
import numpy as np
import pytest
from cocotb.triggers import ClockCycles, RisingEdge

from kiwicha.hw.actor.detector import DETECTOR_SETTINGS, Detector
from kiwicha.hw.actor.features import FEATURE_SETTINGS, Features
from kiwicha.hw.actor.modulator import ACTION, MODULATOR_SETTINGS, NOISE, Modulator, Noise
from kiwicha.hw.actor.recorder import HEADER_WORDS, Recorder
from kiwicha.hw.actor.slow_memory import SLOW_SETTINGS, SlowMemory
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.feedback import FeedbackSettings, ModulatorReference, SlowMemoryReference, power_values
from kiwicha.sw.feedback.driver import pack_beats
from kiwicha.sw.feedback.modulator import noise_draws
from kiwicha.sw.feedback.reference import describe
from tests.hw.resets import check_reset
from tests.support import simulate

WINDOW, SETTLE, MAX_AMPLITUDE = 32, 5, 20_000


def fields(layout, registers):
    return layout.const({name: registers[name] for name, _ in layout}).as_bits()


def signed_words(signal):
    return np.frombuffer(int(signal.value).to_bytes(len(signal) // 8, "little"), "<i4").tolist()


async def pulse(dut, name):
    getattr(dut, name).value = 1
    await RisingEdge(dut.aclk)
    getattr(dut, name).value = 0


@cocotb.test()
async def detector(dut):
    await check_reset(dut, "turn")
    pulses, rng, seen = parameters()["pulses"], np.random.default_rng(1), []
    await start(dut)

    async def watch():
        while True:
            await RisingEdge(dut.aclk)
            if dut.turn.value:
                seen.append(
                    (dut.o_payload.value.to_signed(), dut.saturated.value) if dut.o_valid.value else None
                )

    cocotb.start_soon(watch())
    saturations = set()
    for trial in range(40):
        # Turns that are no multiple of a beat put the marker, and the last bunch, in every slot.
        bunches, decimation = random.randint(pulses, 3 * pulses + 2), random.randint(1, 4)
        first = random.randrange(bunches) * (trial % 2)
        if trial in (1, 3):
            # The longest turn. Between them, these two set every bit of the first bunch.
            bunches, decimation, first = 1024, 1, 0x155 << trial // 2
        settings = FeedbackSettings(
            first_bunch=first,
            bunches=random.randint(1, bunches - first) if trial % 4 else bunches,
            baseline=random.choice([0, 2048, 4095, random.uniform(0, 4095)]),
            decimation=decimation,
            average=random.randint(1, decimation),
            gain=random.choice([1, 0.125, 1.7, 128]),
        )
        dut.enable.value, dut.settings.value = 0, fields(DETECTOR_SETTINGS, settings.registers)
        await ClockCycles(dut.aclk, 2)
        dut.enable.value = 1

        # Pulses before the first marker are ignored, and a sum is left for the next trial to discard.
        turns = rng.integers(0, 4096, (pulses * (2 * decimation + 1), bunches, 8))
        stream = np.concatenate([rng.integers(0, 4096, (pulses, 8)), turns.reshape(-1, 8)])
        markers = (np.arange(len(stream)) >= pulses) & ((np.arange(len(stream)) - pulses) % bunches == 0)
        beats = [int.from_bytes(beat.tobytes(), "little") for beat in pack_beats(stream, markers, pulses)]
        seen.clear()
        await send(dut, "i", beats, stall=random.choice([0, 0.4]))
        await ClockCycles(dut.aclk, Detector(pulses=pulses).latency + 1)
        assert len(seen) == len(turns)
        assert [value for value, _ in filter(None, seen)] == power_values(turns, settings).tolist()
        for value, saturated in filter(None, seen):
            assert not saturated or value in (-32768, 32767)
            saturations.add(bool(saturated))
    assert saturations == {False, True}


@cocotb.test()
async def features(dut):
    await check_reset(dut, "full")
    rng, time = np.random.default_rng(2), np.arange(WINDOW + 24)
    traces = [
        rng.integers(-32768, 32768, 3 * WINDOW),
        np.where(time % 8 < 4, 32767, -32768),
        np.where(time < WINDOW // 2 + 9, -32768, 32767),
        np.full(WINDOW + 2, -32768),
        np.rint(15_000 + 5 * np.sin(2.9 * time)).astype(int),
    ]
    await start(dut)
    cycles = Features(window=WINDOW).cycles
    for trace in traces:
        weights = {name: random.choice([127, -127, 0.3]) for name in ("mean_weight", "deviation_weight")}
        settings = FeedbackSettings(threshold=random.uniform(0, 20_000), **weights)
        dut.settings.value = fields(FEATURE_SETTINGS, settings.registers)
        await pulse(dut, "restart")
        for n, power in enumerate(trace.tolist()):
            phase = random.getrandbits(32)
            await send(dut, "i", [power & 0xFFFF | phase >> 17 << 16])
            await ClockCycles(dut.aclk, cycles["o"])
            assert (dut.o_valid.value, dut.i_ready.value) == (1, 0)
            assert dut.full.value == (n + 1 >= WINDOW)
            state = signed_words(dut.o_payload)
            await ClockCycles(dut.aclk, cycles["reward"] - cycles["o"])
            assert dut.reward_valid.value
            if n + 1 >= WINDOW:
                expected, reward = describe(trace[n + 1 - WINDOW : n + 1], n, phase, settings)
                assert (state, dut.reward_payload.value.to_signed()) == (expected.tolist(), reward)


@cocotb.test()
async def slow_memory(dut):
    await check_reset(dut)
    rng, cycles = np.random.default_rng(3), SlowMemory(settle=SETTLE).cycles
    extremes = np.where(rng.random((40, 2)) < 0.5, -32768, 32767)
    ripple = np.column_stack([6000 + 100 * np.sin(np.arange(40)), np.arange(40)]).astype(int)
    await start(dut)
    for items, time in (extremes, 0), (extremes, 30), (ripple, 3), (rng.integers(-32768, 32768, (40, 2)), 9):
        times = {f"{name}_time": random.uniform(0, time) for name in ("ripple", "smoothing", "short", "long")}
        weights = {
            name: random.choice([127, 0.3]) for name in ("slow_weight", "swell_weight", "effort_weight")
        }
        settings, reference = (
            FeedbackSettings(slow=True, **times, **weights),
            SlowMemoryReference(settle=SETTLE),
        )
        dut.settings.value = fields(SLOW_SETTINGS, settings.registers)
        await pulse(dut, "restart")
        for power, action in items.tolist():
            state, penalty = reference.step(power, action, settings)
            await send(dut, "i", [power & 0xFFFF | (action & 0xFFFF) << 16])
            await ClockCycles(dut.aclk, cycles["o"])
            assert (dut.o_valid.value, dut.i_ready.value) == (1, 0)
            assert signed_words(dut.o_payload) == state.tolist()
            await ClockCycles(dut.aclk, cycles["penalty"] - cycles["o"])
            assert (dut.penalty_valid.value, dut.penalty_payload.value) == (1, penalty)
            assert signed_words(dut.o_payload) == state.tolist()


@cocotb.test()
async def noise(dut):
    await check_reset(dut)
    await start(dut)
    latency = Noise().latency
    for seed in 0, 1, 0xFFFFFFFF:
        dut.seed.value = seed
        await pulse(dut, "reseed")
        for draws in islice(noise_draws(seed), 30):
            scales = [random.choice([0xFFFFFF, random.getrandbits(24)]) for _ in draws]
            dut.scales.value = scales[0] | scales[1] << 24
            await pulse(dut, "draw")
            await ClockCycles(dut.aclk, latency + random.randrange(3))
            assert list(NOISE.from_bits(int(dut.o.value))) == [
                a * b for a, b in zip(draws, scales, strict=True)
            ]


def random_action(dut):
    action = [random.randrange(-(1 << 31), 1 << 31) >> random.choice([0, 3]) for _ in range(2)]
    noise = [random.randrange(-(1 << 34), 1 << 34) >> random.choice([0, 6, 9]) for _ in range(2)]
    dut.i_payload.value, dut.noise.value = ACTION.const(action).as_bits(), NOISE.const(noise).as_bits()
    return action[0] + noise[0], action[1] + noise[1]


@cocotb.test()
async def modulator(dut):
    await check_reset(dut, "o_payload", "acting", "phase")
    await start(dut)
    latency = Modulator().latency
    for trial in range(30):
        low, high = sorted(random.uniform(-0.5, 0.5) for _ in range(2))
        limits = {"amplitude_limit": random.random(), "frequency_low": low, "frequency_high": high}
        settings = FeedbackSettings(direct=trial % 3 == 0, **limits)
        reference = ModulatorReference(settings, max_amplitude=MAX_AMPLITUDE)
        dut.settings.value = fields(MODULATOR_SETTINGS, settings.registers)
        dut.direct.value, dut.run.value = settings.direct, 0
        await RisingEdge(dut.aclk)
        dut.run.value = 1
        for _ in range(6):
            await pulse(dut, "turn")
            assert (dut.o_payload.value, dut.acting.value) == (0, 0)
        assert dut.phase.value == 0
        for _ in range(5):
            reference.act(*random_action(dut))
            await pulse(dut, "i_valid")
            await ClockCycles(dut.aclk, latency)
            assert signed_words(dut.applied) == [reference.applied[0] << 16, reference.applied[1]]
            for _ in range(3):
                assert dut.o_payload.value.to_signed() == reference.output
                reference.turn()
                await pulse(dut, "turn")
                await ClockCycles(dut.aclk, 6)

    # Everything changes in every cycle, and the output still keeps the limit that was built in.
    peak = 0
    for _ in range(2000):
        random_action(dut)
        dut.settings.value = random.getrandbits(MODULATOR_SETTINGS.size)
        dut.i_valid.value, dut.turn.value, dut.direct.value = (random.getrandbits(1) for _ in range(3))
        await RisingEdge(dut.aclk)
        peak = max(peak, abs(dut.o_payload.value.to_signed()))
    assert peak == MAX_AMPLITUDE


@cocotb.test()
async def recorder(dut):
    await check_reset(dut, "busy", "dropped")
    await start(dut)
    expected, received, previous, drops = [], [], None, 0

    async def read():
        while True:
            received.extend(await receive(dut, "o", 1, stall=0.75))

    cocotb.start_soon(read())
    for step in range(90):
        size = (6, 1, 3)[step // 30]
        header, state = ([random.getrandbits(32) for _ in range(count)] for count in (HEADER_WORDS, 6))
        dut.header.value, dut.state.value = (
            sum(w << 32 * n for n, w in enumerate(ws)) for ws in (header, state)
        )
        dut.size.value, dut.send.value, dropped = size, step % 30 > 0, False
        await pulse(dut, "start")
        for cycle in range(HEADER_WORDS + 2 * size + 4):
            await RisingEdge(dut.aclk)
            dropped |= bool(dut.dropped.value)
            assert dut.busy.value == (cycle < HEADER_WORDS + 2 * size + 3)
        if step % 30 and not dropped:
            expected += [*header, *previous, *state[: size - 1], state[size - 1] | 1 << 32]
        previous, drops = state[:size], drops + dropped
    await ClockCycles(dut.aclk, 500)
    assert received == expected
    assert 10 < drops < 75


@pytest.mark.cocotb
@pytest.mark.parametrize("pulses", [1, 5])
def test_detector(pulses):
    simulate(Detector(pulses=pulses), __file__, "detector", pulses=pulses)


BLOCKS = {
    "features": lambda: Features(window=WINDOW),
    "slow_memory": lambda: SlowMemory(settle=SETTLE),
    "noise": Noise,
    "modulator": lambda: Modulator(max_amplitude=MAX_AMPLITUDE),
    "recorder": lambda: Recorder(max_size=6, queue_words=64),
}


@pytest.mark.cocotb
@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    simulate(BLOCKS[name](), __file__, name)

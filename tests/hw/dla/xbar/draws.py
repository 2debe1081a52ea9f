"""Random operands for the Xbar's benches, and a primitive such as a user might write."""

import numpy as np
from amaranth import Mux, Shape, signed
from cocotb.triggers import RisingEdge

from kiwicha.hw.dla.xbar import Primitive


def draw(rng, shape, size=()):
    """Values of every magnitude, and the extremes."""
    shape = Shape.cast(shape)
    least = -(1 << shape.width >> 1) if shape.signed else 0
    most = least + (1 << shape.width) - 1
    values = rng.integers(least, most, size, endpoint=True)
    if shape.signed:
        values = values >> rng.integers(shape.width, size=size)
    return np.where(
        rng.random(size) < 0.1, rng.choice([least, most, 0, most & 1, max(least, -1)], size), values
    )


def draw_settings(rng, layout):
    settings = {name: int(draw(rng, field.shape)) for name, field in layout}
    if "low" in settings:
        bounds = sorted((settings["low"], settings["high"])) if rng.random() < 0.4 else (-32768, 32767)
        settings["low"], settings["high"] = bounds
    if "output_shift" in settings and rng.random() < 0.8:
        settings["output_shift"] = int(rng.integers(3))
    return settings


def draw_pools(rng, count, interleave):
    """`pool_first` and `pool_last` of pools that take turns: of a few members, or of dozens."""
    last = rng.random(count // interleave) < rng.choice([0.4, 0.4, 0.05])
    last[-1] = True
    return np.repeat([True, *last[:-1]], interleave), np.repeat(last, interleave)


async def stream_through(dut, rng, payloads, latency):
    """Send `payloads`, with noise in the gaps. For each, `o` as it is `latency` cycles later, or None."""
    slots = [slot for payload in payloads for slot in [None] * int(rng.geometric(0.75) - 1) + [payload]]
    seen = []
    for slot in [*slots, *[None] * latency]:
        noise = int.from_bytes(rng.bytes(len(dut.i_payload))) % (1 << len(dut.i_payload))
        dut.i_valid.value, dut.i_payload.value = slot is not None, noise if slot is None else slot
        await RisingEdge(dut.aclk)
        seen.append(int(dut.o_payload.value) if dut.o_valid.value else None)
    answers = dict(enumerate(seen, start=-latency))
    sent = [answers.pop(at) for at, slot in enumerate(slots) if slot is not None]
    assert set(answers.values()) == {None}
    return sent


class Larger(Primitive):
    """`max(x, other) * gain + step`, which has every kind of field and can overflow."""

    name = "larger"
    settings = {"step": signed(8)}  # noqa: RUF012
    coefficients = {"gain": signed(3)}  # noqa: RUF012
    inputs = ("other",)

    def reference(self, x, fields):
        return x.with_value(np.maximum(x.value, fields["other"]) * fields["gain"] + fields["step"])

    def hardware(self, s, x, fields):
        larger = s.register(Mux(x.value.now > fields["other"].now, x.value.now, fields["other"].now))
        s.advance()
        return x.with_value(s.register(larger.now * fields["gain"].now + fields["step"].now))

"""Each timing diagram in the docs is played on its block: the inputs as drawn must give the outputs as drawn.

Only single bits are played. A gap, `|`, lasts as long as the label of the arrow across it says.
"""

import json
import re

import numpy as np
import pytest
from amaranth import Value
from amaranth.lib.wiring import In
from amaranth.sim import Simulator

from kiwicha.hw.actor import Actor, ActorConfig, Detector, Features, Modulator, PolicyPort
from kiwicha.hw.arith.floating import Adder, binary16
from kiwicha.hw.dla import FilterBuffers, PEArray, StreamBuffer, Vectorizer
from kiwicha.hw.dla.xbar import Xbar
from kiwicha.hw.pipeline import Elastic
from kiwicha.sw.actor import Policy, policy_writes, quantize_policy
from tests.support import ROOT


async def load_a_policy(context, actor):
    policy = Policy.from_arrays([np.ones((1, 2))], [np.zeros(1)], ["tanh"])
    for word, address, commit in policy_writes(
        quantize_policy(policy, np.eye(2), actor.config), actor.config
    ):
        for name, value in {"write": 1, "word": word, "address": address, "commit": commit}.items():
            context.set(getattr(actor.policy, name), int(value))
        await context.tick()
    context.set(actor.policy.write, 0)
    context.set(actor.policy.commit, 0)
    await context.tick().until(actor.policy.loaded)
    actor.latency = actor.config.latency(policy.sizes)


async def choose_bunches(context, detector):
    context.set(detector.settings, {"last_bunch": 1, "average": 2, "decimation": 2})
    await context.tick().repeat(detector.latency)
    context.set(detector.enable, 1)


async def describe_a_walk(context, vectorizer):
    context.set(vectorizer.i.payload.walk.count.width, 2)


SMALL_ACTOR = ActorConfig(multipliers=4, max_inputs=2, max_width=2, max_actions=1, tables=0)
BLOCKS = {
    "dla-blocks": [
        (lambda: StreamBuffer(vector_size=4, values=16), None),
        (lambda: FilterBuffers(pes=2, vector_size=8, vectors=2, stages=2), None),
        (Vectorizer, describe_a_walk),
        (lambda: PEArray(pes=2, vector_size=2, lanes=1), None),
    ],
    "dla-xbar": [(lambda: Xbar(lanes=1), None)],
    "floating-point": [
        (lambda: Adder(format=binary16), None),
        (lambda: Elastic(Adder(format=binary16)), None),
    ],
    "loop-blocks": [
        (lambda: Actor(SMALL_ACTOR), load_a_policy),
        (PolicyPort, None),
        (lambda: Detector(pulses=1), choose_bunches),
        (Features, None),
        (Modulator, None),
    ],
}
"""For each page's diagrams in turn: the block, and what must be done to it first."""


def diagrams(page):
    text = (ROOT / f"docs/{page}.md").read_text()
    return [
        json.loads(each) for each in re.findall(r"^```wavedrom\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ]


def column_lengths(diagram, block):
    """The cycles that each column stands for."""
    clock = diagram["signal"][0]["wave"]
    nodes = {node: at for row in diagram["signal"] for at, node in enumerate(row.get("node", ""))}
    lengths = [1] * len(clock)
    for first, last, label in re.findall(r"(\w)\W+(\w) (\w+)", " ".join(diagram.get("edge", ()))):
        start, end = nodes[first], nodes[last]
        cycles = block.latency if label == "latency" else int(label)
        if "|" in clock[start:end]:
            lengths[clock.index("|", start)] += cycles - (end - start)
        assert sum(lengths[start:end]) == cycles and min(lengths) >= 0
    return lengths


def levels(wave, lengths):
    """For each cycle, the wave's last symbol."""
    held = re.sub(r"(.)([.|]*)", lambda run: run[1] * len(run[0]), wave)
    return "".join(symbol * length for symbol, length in zip(held, lengths, strict=True))


def find_port(block, name):
    """A signal, and whether it is an input. `i.emit` is short for `i.payload.emit`."""
    ports = {
        ".".join(path): (port, member.flow is In) for path, member, port in block.signature.flatten(block)
    }
    if name in ports:
        return ports[name]
    stream, field = name.split(".")
    payload, is_input = ports[f"{stream}.payload"]
    return Value.cast(payload[field]), is_input


@pytest.mark.parametrize(
    ("page", "number"), [(page, at) for page in BLOCKS for at in range(len(BLOCKS[page]))]
)
def test_the_block_does_what_is_drawn(page, number):
    (make, prepare), diagram = BLOCKS[page][number], diagrams(page)[number]
    block = make()
    waves = {row["name"]: row["wave"] for row in diagram["signal"] if "wave" in row}
    bits = {name: wave for name, wave in waves.items() if set(wave) <= set("01x.|")}
    ports = {name: find_port(block, name) for name in bits}

    async def play(context):
        if prepare:
            await prepare(context, block)
        lengths = column_lengths(diagram, block)
        drawn = {name: levels(wave, lengths) for name, wave in bits.items()}
        seen = dict.fromkeys(drawn, "")
        for cycle in range(sum(lengths)):
            for name, (port, is_input) in ports.items():
                if is_input:
                    context.set(port, drawn[name][cycle] == "1")
            for name, (port, _) in ports.items():
                seen[name] += "x" if drawn[name][cycle] == "x" else str(context.get(port))
            await context.tick()
        assert seen == drawn

    simulator = Simulator(block)
    simulator.add_clock(1e-8)
    simulator.add_testbench(play)
    simulator.run()


def test_every_diagram_is_played():
    counts = {page.stem: len(diagrams(page.stem)) for page in (ROOT / "docs").glob("*.md")}
    assert {page: count for page, count in counts.items() if count} == {
        page: len(BLOCKS[page]) for page in BLOCKS
    }

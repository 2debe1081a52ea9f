"""The engine's blocks, each against a model of what it is for, under random idle cycles."""

import random

import cocotb
import numpy as np
import pytest
from cocotb.triggers import ClockCycles, RisingEdge

from kiwicha.hw.lj.engine import layout
from kiwicha.hw.lj.engine.filters import FilterBanks
from kiwicha.hw.lj.engine.layout import COMMAND, HOMES, NOTHING, RETIRE, SCAN
from kiwicha.hw.lj.engine.picker import SUM_CYCLES, Picker
from kiwicha.hw.lj.engine.pipeline import PairPipeline
from kiwicha.hw.lj.engine.sequencer import Sequencer
from kiwicha.hw.lj.engine.sums import ForceSums
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.lj.engine.arithmetic import pair_terms
from tests.hw.lj.engines import TINY, sample_grid
from tests.support import simulate

CUTOFF = 2**TINY.precision.position_fraction
WORK, SLOT, STEP = (each(TINY) for each in (layout.work_layout, layout.slot_layout, layout.step_layout))


def pack(shape, **fields):
    return shape.const(fields).as_bits()


def watch(dut, stream, shape):
    """A list that grows by the cycle and the payload of each transfer."""
    seen = []

    async def look():
        for cycle in range(10**9):
            await RisingEdge(dut.aclk)
            if getattr(dut, f"{stream}_valid").value:
                seen.append((cycle, shape.from_bits(int(getattr(dut, f"{stream}_payload").value))))

    cocotb.start_soon(look())
    return seen


@cocotb.test()
async def pipeline(dut):
    """Four real potentials and four of random bits, at distances from nothing to far beyond the cutoff."""
    block, rng, count = PairPipeline(TINY), np.random.default_rng(0), 4000
    real = {name: each.ravel() for name, each in sample_grid(TINY).parameters.items()}
    bits = {"cutoff": 36, "epsilon": 36, "sigma": 33, "shift": 35, "slope": 33}
    words = {name: np.append(real[name], rng.integers(2 ** bits[name], size=4)) for name in real}
    await start(dut)
    shape = layout.parameter_layout(TINY)
    loads = [
        pack(shape, value=int(value) % 2**64, pair=pair, word=layout.PARAMETERS.index(name))
        for name in words
        for pair, value in enumerate(words[name])
    ]
    await send(dut, "writes", loads)

    scale = np.where(rng.random(count) < 0.5, 0.4, 2 ** rng.uniform(-27, 2, count))
    apart = np.rint(rng.standard_normal((3, count)) * scale * CUTOFF).astype(np.int64)
    kinds = rng.integers(8, size=count)
    expected = pair_terms(TINY, apart, {name: each[kinds] for name, each in words.items()})
    assert (
        min(expected.too_close.sum(), (~expected.inside).sum(), (np.abs(expected.force) > 2**36).sum()) > 50
    )
    pairs = [
        dict(zip("xyz", each.tolist(), strict=True), species=int(kind))
        for each, kind in zip(apart.T, kinds, strict=True)
    ]
    cocotb.start_soon(send(dut, "i", [pack(block.i.payload.shape(), **pair) for pair in pairs]))
    for at, word in enumerate(await receive(dut, "o", count)):
        found = block.o.payload.shape().from_bits(word)
        assert list(found.force.force) == expected.force[:, at].tolist(), at
        assert (found.tally.energy, found.tally.inside) == (expected.energy[at], expected.inside[at]), at
        assert found.tally.too_close == found.force.too_close == expected.too_close[at], at


@cocotb.test()
async def filters(dut):
    """Each later atom inside the cutoff passes once, and none that is well outside."""
    rng, size = np.random.default_rng(0), TINY.capacity
    positions = (rng.uniform(63.1, 64.9, (size, 3)) * CUTOFF).astype(np.int64)
    directions = rng.standard_normal((size // 2, 3))
    directions[:12] = np.tile(np.vstack([np.eye(3), -np.eye(3)]), (2, 1))
    positions[0] = 64 * CUTOFF - CUTOFF // 3000
    positions[size // 2 :] = positions[0] + directions / np.linalg.norm(directions, axis=1)[:, None] * (
        CUTOFF - 2
    )
    await start(dut)
    shape = layout.load_layout(TINY)
    await send(
        dut,
        "load",
        [pack(shape, atoms=[{"position": each}], address=at) for at, each in enumerate(positions.tolist())],
    )
    seen = [watch(dut, f"o_{lane}", WORK) for lane in range(2)]

    steps, homes = [], [(0, 1), (6, 7), (9,), (30, 31)]
    for group in homes:
        for lane, home in enumerate(group):
            steps.append(pack(STEP, operation=HOMES, index=home, lanes=1 << lane, fresh=lane == 0))
        steps += [
            pack(STEP, operation=SCAN, index=row, columns=0b1111 if row != 40 else 0b0110)
            for row in range(0, size, 4)
        ]
    steps += [pack(STEP, operation=RETIRE, index=77), pack(STEP, operation=SCAN, index=64, columns=15)]
    await send(dut, "i", steps)
    await ClockCycles(dut.aclk, FilterBanks.latency + 2)

    for lane, entries in enumerate(seen):
        passed = {}
        assert (entries[-1][1].operation, entries[-1][1].index) == (RETIRE, 77)
        for _, work in entries[:-1]:
            if work.operation == HOMES:
                passed[work.index] = near = []
            near += [work.index + column for column in range(4) if work.columns >> column & 1]
        assert list(passed) == [group[lane] for group in homes if lane < len(group)]
        for home, near in passed.items():
            distance = np.linalg.norm(positions - positions[home], axis=1) / CUTOFF
            offered = {atom for atom in range(home + 1, size) if atom not in (40, 43)}
            assert near == sorted(set(near))
            assert {atom for atom in offered if distance[atom] < 1} <= set(near)
            assert set(near) <= {atom for atom in offered if distance[atom] < 1.16}


def summed_atoms(slots):
    """The address that each slot adds to, or None."""
    home = None
    for operation, index in slots:
        yield index % TINY.capacity if operation == SCAN else home
        if operation != SCAN:
            home = index % TINY.capacity if operation == HOMES else None


@cocotb.test()
async def picker(dut):
    await start(dut)
    seen, expected, full = watch(dut, "o", SLOT), [], False
    for entry in range(2500):
        crowded = entry < 1200
        operation = random.choice([HOMES, RETIRE, SCAN, SCAN, SCAN]) if crowded else SCAN
        index = random.randrange(8) if crowded else 4 * entry % 256
        columns = random.randrange(1, 16) * (operation == SCAN)
        expected += [(SCAN, index & ~3 | bit) for bit in range(4) if columns >> bit & 1] or [
            (operation, index)
        ]
        while not dut.room.value:
            full = True
            await RisingEdge(dut.aclk)
        await send(dut, "i", [pack(WORK, operation=operation, index=index, columns=columns)], stall=0.1)
    await ClockCycles(dut.aclk, 2500)
    assert full and [(slot.operation, slot.index) for _, slot in seen] == expected
    assert seen[-1][0] - seen[-1001][0] == 1000, "distinct atoms take a cycle each"
    latest = {}
    for (cycle, _), atom in zip(seen, summed_atoms(expected), strict=True):
        assert atom is None or cycle - latest.get(atom, -99) >= SUM_CYCLES
        latest[atom] = cycle


@cocotb.test()
async def sums(dut):
    """Atoms pass through the ring seven times while the outbox fills and empties."""
    count, force_shape = 7 * TINY.capacity, layout.force_layout(TINY.precision.force_bits)
    expected, marked, cycles = np.zeros((count, 3), np.int64), np.zeros(count, bool), []
    for home in range(count):
        cycles.append((HOMES, home, 0))
        for other in random.sample(range(home + 1, min(home + 40, count)), min(3, count - home - 1)):
            force, close = [random.randrange(-(2**41), 2**41) for _ in range(3)], random.random() < 0.02
            expected[other] += force
            expected[home] -= force
            marked[[home, other]] |= close
            cycles.append((SCAN, other, pack(force_shape, force=force, too_close=close)))
        cycles += (
            [None] * 3 + ([(RETIRE, home + 1, 0)] if home % 8 == 7 else []) + [None] * random.randrange(2)
        )

    await start(dut)
    forces, takes, shares, drained, taken = [0] * ForceSums.lead, [False] * (ForceSums.latency + 1), [], 0, 0
    for cycle in range(20_000):
        # The source may not reuse an address before its atom has left.
        slot = (
            cycles.pop(0)
            if cycles and (cycles[0] is None or cycles[0][1] < drained + TINY.capacity)
            else None
        )
        dut.i_valid.value = slot is not None
        dut.i_payload.value = (
            pack(SLOT, operation=slot[0], index=slot[1] % 256) if slot else random.getrandbits(10)
        )
        forces.append(slot[2] if slot else 0)
        takes.append(cycle > 6000 and taken < 3 * drained and random.random() < 0.7)
        dut.force.value, dut.take.value, taken = forces.pop(0), takes[-1], taken + takes[-1]
        await RisingEdge(dut.aclk)
        drained += int(dut.drained.value)
        if takes[-1 - ForceSums.latency]:
            shares.append(layout.share_layout(TINY).from_bits(int(dut.share.value))[0])
        if len(shares) == 3 * count:
            break
    assert [share.force[0] for share in shares] == expected.ravel().tolist()
    assert [share.too_close for share in shares] == marked.repeat(3).tolist()
    assert not any(share.overflow for share in shares)


@cocotb.test()
async def sequencer(dut):
    total, oldest, commands, expected, refused = 640, 0, [], [], 0
    while total - oldest > 20:
        operation = random.choice([NOTHING, HOMES, HOMES, SCAN, SCAN, RETIRE])
        first = random.randrange(TINY.window + 2) if operation != RETIRE else 0
        last = max(first + random.randrange(-1, 3 if operation == HOMES else 14), 0)
        commands.append(pack(COMMAND, operation=operation, first=first, last=last))
        most = min(TINY.window, total - oldest, first + TINY.pipelines if operation == HOMES else total)
        if operation != NOTHING and not first <= last < most:
            refused += 1
        elif operation == RETIRE:
            oldest += last + 1
            expected.append((RETIRE, oldest))
        elif operation != NOTHING:
            expected += [(operation, oldest + at) for at in range(first, last + 1)]
    expected += [(RETIRE, atom + 1) for atom in range(oldest, total)]

    await start(dut)
    dut.atom_blocks.value, dut.start.value = total // 32, 1
    await RisingEdge(dut.aclk)
    dut.start.value = 0
    sending, found, loaded, retired, flagged = cocotb.start_soon(send(dut, "i", commands)), [], 0, 0, 0
    for _ in range(6000):
        loads = loaded < min(total, retired + TINY.capacity) and random.random() < 0.2
        dut.loaded.value, dut.room.value, dut.exhausted.value = loads, random.random() < 0.7, sending.done()
        await RisingEdge(dut.aclk)
        flagged += int(dut.bad_command.value)
        if dut.o_valid.value:
            step = STEP.from_bits(int(dut.o_payload.value))
            index = retired + (step.index - retired) % (4 * TINY.capacity)
            atoms = (
                [index & ~3 | bit for bit in range(4) if step.columns >> bit & 1]
                if step.operation == SCAN
                else [index]
            )
            assert atoms[-1] - (step.operation == RETIRE) < loaded and step.lanes.bit_count() == 1
            found += [(step.operation, atom) for atom in atoms]
            retired = index if step.operation == RETIRE else retired
        loaded += loads
    assert found == expected
    assert flagged == refused > 10


BLOCKS = {
    "pipeline": lambda: PairPipeline(TINY),
    "filters": lambda: FilterBanks(TINY),
    "picker": lambda: Picker(TINY),
    "sums": lambda: ForceSums(TINY),
    "sequencer": lambda: Sequencer(TINY),
}


@pytest.mark.cocotb
@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    simulate(BLOCKS[name](), __file__, test=name)

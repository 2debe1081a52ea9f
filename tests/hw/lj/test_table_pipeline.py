"""The two table pipelines against their references, under random idle cycles."""

import cocotb
import numpy as np
import pytest

from kiwicha.hw.config import InputError
from kiwicha.hw.lj.engine.tabulated import TabulatedPipeline
from kiwicha.hw.lj.table import TablePipeline, TableShape
from kiwicha.hw.lj.table.layout import ROW
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.lj import LennardJones
from kiwicha.sw.lj.engine.curves import fit, writes_of
from kiwicha.sw.lj.engine.table_reference import Words, table_terms, tabulated_terms
from kiwicha.sw.lj.engine.tables import TableReference, Tabulator
from tests.hw.lj.engines import TINY_TABLE
from tests.support import simulate
from tests.sw.lj.systems import dimer
from tests.sw.lj.tabulated import BUCKINGHAM, GAUSSIAN, ewald, lennard_jones, system_of

SHAPE = TableShape(tables=3, rows=512)


def distances(rng, count, point, bits):
    """From nothing to the most that fits."""
    scale = np.where(rng.random(count) < 0.7, 0.35 * 2**point, 2 ** rng.uniform(-1, bits, count))
    apart = np.rint(rng.standard_normal((3, count)) * scale).astype(np.int64)
    return apart.clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def packed(block, names, rows):
    shape = block.i.payload.shape()
    return [shape.const(dict(zip(names, each, strict=True))).as_bits() for each in np.vstack(rows).T.tolist()]


@cocotb.test()
async def plain_pairs(dut):
    block, rng, count = TablePipeline(SHAPE), np.random.default_rng(0), 3000
    writes = fit(SHAPE, [lennard_jones(1.5, 0.8, 2), BUCKINGHAM, GAUSSIAN], 2.5, 2.0**-14).writes
    await start(dut)
    await send(dut, "writes", [word | address << ROW.size for address, word in writes.tolist()])

    apart = distances(rng, count, 22, 24)
    tables, energies = rng.integers(3, size=count), rng.integers(2, size=count)
    expected = [
        table_terms(SHAPE, Words.of(SHAPE, writes), apart, tables, energy=each) for each in (False, True)
    ]
    assert (
        min(expected[0].too_close.sum(), (~expected[0].inside).sum(), (expected[0].force > 2**21).sum()) > 20
    )
    cocotb.start_soon(
        send(dut, "i", packed(block, ("x", "y", "z", "table", "energy"), [apart, tables, energies]))
    )
    for at, word in enumerate(await receive(dut, "o", count)):
        found, terms = block.o.payload.shape().from_bits(word), expected[energies[at]]
        assert list(found.force) == terms.force[:, at].tolist(), at
        assert (found.inside, found.too_close) == (terms.inside[at], terms.too_close[at]), at


@cocotb.test()
async def charged_pairs(dut):
    """Two species, with any charges, some of them excluded."""
    block, rng, count = TabulatedPipeline(TINY_TABLE), np.random.default_rng(0), 3000
    potential = LennardJones(cutoff=2.5, pairs={("0", "0"): (1, 1), ("1", "1"): (0.3, 0.9, 1.7)})
    real, inner = ewald(0.8, 2.2, 30)
    charged = {"charges": np.array([1.0, -1.0]), "coulomb": real, "excluded_coulomb": inner}
    tabulator = Tabulator(TINY_TABLE)
    grid = tabulator.grid(system_of(dimer([0], [1]), potential, [0, 1], **charged))
    await start(dut)
    writes = np.vstack([writes_of(each) for each in grid.tables.fitted])
    await send(dut, "writes", [word | address << ROW.size for address, word in writes.tolist()])

    apart = distances(rng, count, 26, 31)
    tables, excluded = rng.choice([0, 1, 8, 9], count), rng.random(count) < 0.2
    charges = rng.integers(1 - 2**17, 2**17, (2, count)) * (rng.random((2, count)) < 0.9)
    words = TableReference(TINY_TABLE, grid).words
    terms = tabulated_terms(TINY_TABLE, words, apart, tables, charges.prod(axis=0), excluded)
    assert min(terms.too_close.sum(), (~terms.inside).sum(), (terms.force > 2**26).sum()) > 20
    names = "x", "y", "z", "species", "excluded", "charge", "other_charge"
    cocotb.start_soon(send(dut, "i", packed(block, names, [apart, tables, excluded, charges])))
    for at, word in enumerate(await receive(dut, "o", count)):
        found = block.o.payload.shape().from_bits(word)
        assert list(found.force.force) == terms.force[:, at].tolist(), at
        assert (found.tally.energy, found.tally.coulomb) == (terms.energy[at], terms.coulomb[at]), at
        assert (found.tally.inside, found.tally.too_close) == (terms.inside[at], terms.too_close[at]), at
        assert found.force.too_close == terms.too_close[at], at


@pytest.mark.cocotb
def test_pipeline_equals_its_reference():
    simulate(TablePipeline(SHAPE), __file__, test="plain_pairs")


@pytest.mark.long
@pytest.mark.cocotb
def test_the_engines_pipeline_equals_its_reference():
    simulate(TabulatedPipeline(TINY_TABLE), __file__, test="charged_pairs")


@pytest.mark.parametrize("changes", [{"tables": 0}, {"rows": 300}, {"force_bits": 64}, {"distance_bits": 22}])
def test_bad_shapes_are_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        TableShape(**changes)

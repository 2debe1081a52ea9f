"""`TablePipeline` against its reference, under random idle cycles."""

import cocotb
import numpy as np
import pytest

from kiwicha.hw.config import InputError
from kiwicha.hw.lj.table import TablePipeline, TableShape
from kiwicha.hw.lj.table.layout import ROW
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.lj.engine.curves import fit
from kiwicha.sw.lj.engine.table_reference import Words, table_terms
from tests.support import simulate
from tests.sw.lj.tabulated import BUCKINGHAM, GAUSSIAN, lennard_jones

SHAPE = TableShape(tables=3, rows=512)


@cocotb.test()
async def pairs(dut):
    """At distances from nothing to beyond the cutoff."""
    block, rng, count = TablePipeline(SHAPE), np.random.default_rng(0), 3000
    writes = fit(SHAPE, [lennard_jones(1.5, 0.8, 2), BUCKINGHAM, GAUSSIAN], 2.5, 2.0**-14).writes
    await start(dut)
    await send(dut, "writes", [word | address << ROW.size for address, word in writes.tolist()])

    scale = np.where(rng.random(count) < 0.7, 0.35, 2 ** rng.uniform(-23, 1, count))
    apart = (
        np.rint(rng.standard_normal((3, count)) * scale * 2**22).astype(np.int64).clip(-(2**23), 2**23 - 1)
    )
    tables, energies = rng.integers(3, size=count), rng.integers(2, size=count)
    expected = [
        table_terms(SHAPE, Words.of(SHAPE, writes), apart, tables, energy=each) for each in (False, True)
    ]
    assert (
        min(expected[0].too_close.sum(), (~expected[0].inside).sum(), (expected[0].force > 2**21).sum()) > 20
    )
    given = [
        block.i.payload.shape()
        .const(dict(zip(("x", "y", "z", "table", "energy"), each, strict=True)))
        .as_bits()
        for each in np.vstack([apart, tables, energies]).T.tolist()
    ]
    cocotb.start_soon(send(dut, "i", given))
    for at, word in enumerate(await receive(dut, "o", count)):
        found, terms = block.o.payload.shape().from_bits(word), expected[energies[at]]
        assert list(found.force) == terms.force[:, at].tolist(), at
        assert (found.inside, found.too_close) == (terms.inside[at], terms.too_close[at]), at


@pytest.mark.cocotb
def test_pipeline_equals_its_reference():
    simulate(TablePipeline(SHAPE), __file__)


@pytest.mark.parametrize("changes", [{"tables": 0}, {"rows": 300}, {"force_bits": 64}, {"distance_bits": 22}])
def test_bad_shapes_are_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        TableShape(**changes)

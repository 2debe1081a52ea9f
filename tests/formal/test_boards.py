"""The AXI4-Lite manager and the AXI4 subordinate that a board puts around a core."""

from unittest import mock

from amaranth import Mux, Signal

from kiwicha.hw.link import on_chip, steps
from kiwicha.hw.link.on_chip import OnChipMemory
from kiwicha.hw.link.steps import Steps
from tests.formal.proof import Claim, Planted, checks
from tests.formal.rules import Channel, beats, implies, moves, paired, source

CHANNELS = ("aw", "w", "b", "ar", "r")


def queued_steps(p):
    """Until it gives a core up, which is then reset."""
    with mock.patch.object(steps, "STEP_WORDS", 2):
        dut = p.add(Steps(address_bits=4))
    aw, w, b, ar, r = (Channel(dut.m_axil, name) for name in CHANNELS)
    waited = Signal(3)
    p.m.d.sync += waited.eq(Mux(b.valid | r.valid, 0, waited + (waited.any() | aw.valid | ar.valid)))
    p.assume("the core answers in time", ~waited.all())
    addresses, words, reads = (p.count(moves(a), moves(z), bits=2) for a, z in ((aw, b), (w, b), (ar, r)))
    p.assume(
        "answers follow", implies(b.valid, (addresses != 0) & (words != 0)) & implies(r.valid, reads != 0)
    )
    for name, channel in ("aw", aw), ("w", w), ("ar", ar):
        source(p, name, channel)
    p.always("aw and w come together", addresses + aw.valid == words + w.valid)
    p.always("one access at a time", addresses + aw.valid + reads + ar.valid <= 1)


def on_chip_memory(p):
    """For bursts of up to four beats."""
    with mock.patch.object(on_chip, "_QUEUED", 2):
        dut = p.add(OnChipMemory(data_bits=8, size=2))
    bus = dut.s_axi
    aw, w, b, ar, r = (Channel(bus, name) for name in CHANNELS)
    for length in bus.awlen, bus.arlen:
        p.drive(length, p.free(2))
    source(p, "b", b)
    source(p, "r", r)

    owed = p.count(moves(ar), moves(r) & bus.rlast, bits=3)
    asked, answered = (moves(ar), bus.arlen[:2]), (moves(r) & bus.rlast, beats(p, r, bus.rlast, 2))
    p.always("r follows ar", implies(r.valid, owed != 0))
    p.always(
        "rlast ends each burst",
        paired(p, asked, answered, bits=3) & implies(r.valid & (answered[1] == 3), bus.rlast),
    )

    left = Signal(3)
    p.m.d.sync += left.eq(Mux(moves(aw), bus.awlen + 1, left - moves(w)))
    p.always(
        "w is taken for one burst at a time",
        implies(w.ready, left != 0) & implies(moves(aw), left == moves(w)),
    )
    p.always(
        "b follows the last beat", implies(b.valid, p.count(moves(w) & (left == 1), moves(b), bits=3) != 0)
    )


@checks(
    Claim(
        queued_steps,
        (Planted("aw is steady", Steps._carry_out, "m.If(ready)", "m.If(bus.wready)"),),
        quick=False,
    ),
    Claim(
        on_chip_memory,
        (Planted("rlast ends each burst", OnChipMemory._read, " & ~promised[-1]", ""),),
        quick=False,
    ),
)
def test_claim(check, tmp_path):
    check(tmp_path)

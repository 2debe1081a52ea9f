"""The AXI4-Lite subordinate and the AXI4 managers that every core is built on."""

from amaranth import Cat, Mux, Signal

from kiwicha.hw.bus import (
    Access,
    Control,
    ReadEngine,
    Register,
    WriteEngine,
    control_table,
    dma,
)
from kiwicha.hw.bus.axi import OKAY, SLVERR
from kiwicha.hw.bus.register_file import RegisterFile
from tests.formal.proof import Claim, Planted, checks
from tests.formal.rules import Channel, beats, bursts, implies, moves, paired, source, steady, within

OWN = Register(0x40, "own", Access.READ_WRITE, "", width=12)
TABLE = control_table(identity=b"TEST", fingerprint=1, errors=(), registers=[OWN], address_bits=7)


def registers(p):
    dut, m = p.add(Control(TABLE)), p.m
    m.d.comb += dut.finish.eq(p.free())
    bus = dut.s_axil
    aw, w, b, ar, r = (Channel(bus, name) for name in ("aw", "w", "b", "ar", "r"))
    p.assume("requests are steady", steady(p, aw) & steady(p, w) & steady(p, ar))
    source(p, "b", b)
    source(p, "r", r)

    addresses, words, reads = (p.count(moves(a), moves(z), bits=2) for a, z in ((aw, b), (w, b), (ar, r)))
    p.always("b follows aw and w", b.valid == (addresses != 0) & (words != 0))
    p.always("r follows ar", r.valid == (reads != 0))
    p.always("one access at a time", (addresses <= 1) & (words <= 1) & (reads <= 1))
    p.always("a write is taken", within(p, 2, aw.valid & w.valid & ~b.valid))
    p.always("a read is taken", within(p, 3, ar.valid & ~r.valid))

    def listed(address, entries):
        return Cat(address[2:] == entry.offset // 4 for entry in entries).any()

    writable = listed(bus.awaddr, [entry for entry in TABLE if entry.access is not Access.READ])
    p.always("bresp tells", implies(p.past(moves(aw)), bus.bresp == Mux(p.past(writable), OKAY, SLVERR)))
    readable = p.past(listed(bus.araddr, TABLE))
    p.always("rresp tells", implies(p.past(moves(ar)), bus.rresp == Mux(readable, OKAY, SLVERR)))

    model, mask = Signal(OWN.width), Cat(strobe.replicate(8) for strobe in bus.wstrb)
    with m.If(moves(aw) & listed(bus.awaddr, [OWN])):
        m.d.sync += model.eq(model & ~mask | bus.wdata & mask)
    reading = p.past(moves(ar) & listed(bus.araddr, [OWN]))
    p.always("a read gives what was written", implies(reading, bus.rdata == p.past(model, 2)))
    p.cover("a written value is read", reading & (bus.rdata == 0xA5C))
    p.cover("an access is refused", moves(b) & (bus.bresp == SLVERR) & moves(r))


def engine(p, kind, **options):
    dut = p.add(kind(data_bits=32, beats_bits=2, meta=0, outstanding=2, **options))
    p.assume("a run has a word", implies(dut.run.valid, dut.run.p.beats != 0))
    return dut, dut.m_axi


def read_engine(p):
    dut, bus = engine(p, ReadEngine)
    ar, r = bursts(p, bus, "ar"), Channel(bus, "r")
    owed = p.count(moves(ar), moves(r) & bus.rlast, bits=3)
    p.assume("r follows ar", implies(r.valid, owed != 0) & steady(p, r))
    source(p, "o", dut.o)
    p.always(
        "words keep their order",
        paired(p, (moves(r), bus.rdata[:2]), (moves(dut.o), dut.o.p.data[:2]), bits=3),
    )
    p.always("read data is taken", within(p, 2, r.valid & ~r.ready & dut.o.ready))
    p.always("an error is told", implies(p.past(moves(r) & bus.rresp[1]), dut.error))
    p.cover("two bursts are in flight", (owed == 2) & moves(r))


def write_engine(p):
    dut, bus = engine(p, WriteEngine)
    aw, w, b = bursts(p, bus, "aw"), Channel(bus, "w"), Channel(bus, "b")
    source(p, "w", w)
    asked, filled = (moves(aw), bus.awlen[:2]), (moves(w) & bus.wlast, beats(p, w, bus.wlast, 2))
    addresses, bodies = (p.count(event, moves(b), bits=3) for event, _ in (asked, filled))
    p.assume("b follows aw and w", implies(b.valid, (addresses != 0) & (bodies != 0)) & steady(p, b))

    p.always("wlast ends each burst", paired(p, asked, filled, bits=4) & paired(p, filled, asked, bits=4))
    p.always("no burst is endless", implies(w.valid, filled[1] < 3) & implies(aw.valid, bus.awlen < 3))
    # A subordinate may wait for both before it takes either.
    p.always(
        "w does not wait for awready",
        within(p, 3, aw.valid & (addresses == bodies) & (bodies == 0) & dut.i.valid & ~w.valid),
    )
    p.always("aw does not wait for wready", implies(w.valid & (addresses == bodies), aw.valid))
    p.always("responses are taken", within(p, 2, b.valid & ~b.ready))
    p.always("done follows a response", implies(dut.done.valid, p.past(moves(b))))
    p.always("an error is told", implies(p.past(moves(b) & bus.bresp[1]), dut.error))
    p.cover("data goes before its address", (bodies > addresses) & (filled[1] == 1))
    p.cover("a run is done", dut.done.valid)


def capped(p, kind, channel):
    """Whatever the subordinate does, the bursts keep to the cap."""
    _, bus = engine(p, kind, longest_burst=2, cache=0b1111, protection=0b010)
    request = bursts(p, bus, channel)
    address, length, cache, protection = (
        getattr(bus, channel + name) for name in ("addr", "len", "cache", "prot")
    )
    p.always("no burst passes the cap", implies(request.valid, address[2] + length < 2))
    p.always(
        "the attributes are as chosen", implies(request.valid, (cache == 0b1111) & (protection == 0b010))
    )
    p.cover("a run is cut", moves(request) & (length == 1) & p.past(moves(request) & (length == 0)))


def capped_reads(p):
    capped(p, ReadEngine, "ar")


def capped_writes(p):
    capped(p, WriteEngine, "aw")


@checks(
    Claim(
        registers,
        (
            Planted("one access at a time", RegisterFile._write, " & ~bus.bvalid", ""),
            Planted("r is steady", RegisterFile._read, "m.Elif(bus.rready)", "m.Else()"),
            Planted("a read gives what was written", RegisterFile._write, "write & strobes[byte]", "write"),
        ),
    ),
    Claim(
        read_engine,
        (
            Planted("no burst crosses 4 KiB", dma._Bursts.elaborate, "Mux(last, final, -1)", "final"),
            Planted("ar is steady", dma._Bursts.drive, 'getattr(bus, channel + "ready")', "1"),
            Planted(
                "words keep their order",
                ReadEngine.elaborate,
                "eq(words.i.ready & note.valid)",
                "eq(note.valid)",
            ),
        ),
    ),
    Claim(
        capped_reads,
        (
            Planted("no burst passes the cap", dma._Bursts.elaborate, "Mux(last, final, -1) - first", "-1"),
            Planted("the attributes are as chosen", dma._Bursts.drive, "self._parameters.protection", "0"),
        ),
    ),
    Claim(
        capped_writes,
        (Planted("no burst passes the cap", dma._Bursts.elaborate, "Mux(last, final, -1) - first", "-1"),),
        quick=False,
    ),
    Claim(
        write_engine,
        (
            Planted("wlast ends each burst", WriteEngine.elaborate, "beats_left == 1", "beats_left == 0"),
            Planted("w is steady", WriteEngine.elaborate, "ready.eq(bus.wready)", "ready.eq(1)"),
            Planted(
                "w does not wait for awready",
                WriteEngine.elaborate,
                "wvalid.eq(words.o.valid)",
                "wvalid.eq(words.o.valid & bus.awready)",
            ),
        ),
        quick=False,
        # With -n, ABC crashes on this model.
        engine="scorr; pdr",
    ),
)
def test_claim(check, tmp_path):
    check(tmp_path)

"""A commit is atomic, and the modulation keeps its limits.

Atomicity has two halves. The store shows one whole bank until it swaps, and then the other. The actor lets
it swap only while no inference is under way.
"""

from unittest import mock

from amaranth import Cat, Signal

from kiwicha.hw.actor import Actor, ActorConfig
from kiwicha.hw.actor import modulator as modulation
from kiwicha.hw.actor.layout import OFFSET_BITS, WORD_BITS, Region
from kiwicha.hw.actor.modulator import Modulator
from kiwicha.hw.actor.recorder import Recorder
from kiwicha.hw.actor.store import PolicyStore
from tests.formal.proof import Claim, Planted, checks
from tests.formal.rules import beats, implies, moves, source, within

TINY = ActorConfig(max_inputs=2, max_layers=1, max_width=1, max_actions=1, multipliers=4)
MAX_AMPLITUDE = 11


def swaps(p, policy):
    return p.past(policy.pending) & ~policy.pending


def store(p):
    """Follows the lowest bit of any one word of each memory."""
    dut, m = p.add(PolicyStore(TINY)), p.m
    policy, swapping = dut.policy, dut.policy.pending & dut.may_swap
    p.always("it swaps only when allowed", swaps(p, policy) == p.past(swapping))
    p.always("a commit is kept", implies(p.past(policy.commit & ~swapping), policy.pending))
    p.always("a late write is refused", implies(p.past(policy.write & policy.pending, 2), policy.refused))
    segment = dut.segments.payload
    p.always(
        "tables load into the shadow bank",
        implies(dut.segments.valid, (segment.bank != p.past(dut.bank, 2)) & ~p.past(policy.pending, 2)),
    )
    shown = []
    for region, (_, words) in TINY.memory_shapes.items():
        m.d.comb += dut.rows[region].eq(p.free(len(dut.rows[region])))
        row, column = p.constant(len(dut.rows[region])), p.constant(range(words))
        # Each holds a bit, and whether that was written since reset.
        active, shadow = Signal(2), Signal(2)
        with m.If(swapping):
            m.d.sync += [active.eq(shadow), shadow.eq(active)]
        with m.If(
            policy.write & ~policy.pending & (policy.address == Cat(column, row) | region << OFFSET_BITS)
        ):
            m.d.sync += shadow.eq(Cat(policy.word[0], 1))
        read = p.past(active[1] & (dut.rows[region] == row), 2)
        found = dut.data[region].word_select(column, WORD_BITS)[0]
        shown.append(implies(read, found == p.past(active[0], 2)))
        if region is Region.WEIGHTS:
            p.cover("the banks differ", read & found & (shadow == 0b10) & p.past(swapping, 3))
    p.always("reads see the committed bank", Cat(shown).all())


def actor(p):
    """Whatever the memories hold."""
    dut, m = p.add(Actor(TINY)), p.m
    busy = Signal()
    m.d.sync += busy.eq(moves(dut.i) | busy & ~moves(dut.o))
    under_way = moves(dut.i) | busy & ~dut.o.valid
    p.always("no swap in an inference", implies(swaps(p, dut.policy), ~p.past(under_way)))
    p.always(
        "a commit waits for nothing else",
        implies(p.past(dut.policy.pending & ~under_way), ~dut.policy.pending),
    )
    p.always("a commit holds up no state", dut.i.ready == ~busy)
    p.always("one action a state", implies(dut.o.valid, busy))
    p.cover(
        "a commit waits for an inference", swaps(p, dut.policy) & p.past(dut.policy.pending & under_way, 2)
    )
    source(p, "o", dut.o)


def modulator(p):
    """Actions, noise, mode and limits may all change in every cycle. The sine has 16 points."""
    with mock.patch.multiple(modulation, SINE_BITS=4, sine_table=modulation.sine_table.__wrapped__):
        dut = p.add(Modulator(max_amplitude=MAX_AMPLITUDE))
    settings, level, frequency = dut.settings, abs(dut.o.payload), dut.applied[1]
    p.always("the built-in limit holds", level <= MAX_AMPLITUDE)
    p.always("the amplitude limit holds", implies(p.past(1, 6), level <= p.past(settings.amplitude_limit, 6)))
    low, high = (p.past(settings[name], 2) for name in ("frequency_low", "frequency_high"))
    p.always(
        "the frequency limits hold",
        implies(p.past(1, 2) & (low <= high), (low <= frequency) & (frequency <= high)),
    )
    p.always("it is silent unless running", implies(~p.past(dut.run), dut.o.payload == 0))
    p.cover("the lowest level is reached", dut.o.payload == -MAX_AMPLITUDE)
    p.cover("the carrier scales it", (dut.o.payload == 3) & (p.past(dut.applied[0], 2) == 7 << 16))


def recorder(p):
    """The stream of transitions holds whole packets only, here of four words, however slow its reader."""
    with mock.patch("kiwicha.hw.actor.recorder.HEADER_WORDS", 2):
        dut = p.add(Recorder(max_size=1, queue_words=4))
    p.drive(dut.start, p.free() & ~dut.busy & ~p.past(dut.busy))
    p.drive(dut.size, 1)
    word = beats(p, dut.o, dut.o.p.last, 2)
    p.always("packets are whole", implies(dut.o.valid, dut.o.p.last == (word == 3)))
    owed = p.count(p.past(dut.start & dut.send) & ~dut.dropped, moves(dut.o) & dut.o.p.last, bits=2)
    p.always(
        "each is sent or counted", within(p, 6, (owed != 0) & ~dut.o.valid) & implies(dut.o.valid, owed != 0)
    )
    p.cover("one is dropped", dut.dropped)
    source(p, "o", dut.o)


@checks(
    Claim(
        store,
        (
            Planted(
                "reads see the committed bank",
                PolicyStore.elaborate,
                '& ~policy.pending & inside, f"',
                '& inside, f"',
            ),
            Planted(
                "reads see the committed bank", PolicyStore.elaborate, "Cat(bank, row)", "Cat(~bank, row)"
            ),
            Planted("tables load into the shadow bank", PolicyStore.elaborate, "index, ~bank", "index, bank"),
            Planted("it swaps only when allowed", PolicyStore.elaborate, " & self.may_swap", ""),
        ),
        quick=False,
    ),
    Claim(
        actor,
        (
            Planted("no swap in an inference", Actor._sequence, "(idle & ~self.i.valid)", "idle"),
            Planted("o is steady", Actor._sequence, "steps[0].last.eq(0), ", ""),
        ),
        abstract=("$mul", "$mem_v2"),
        quick=False,
    ),
    Claim(
        modulator,
        (
            Planted(
                "the built-in limit holds",
                Modulator._describe,
                "> self._max_amplitude",
                "> 1 + self._max_amplitude",
            ),
            Planted(
                "the frequency limits hold",
                modulation._clip,
                "Mux(above.now, highest.now",
                "Mux(above.now, high",
            ),
            Planted(
                "the amplitude limit holds",
                Modulator._describe,
                "round_half_up(product.now,",
                "round_half_up(product.now + (1 << 14),",
            ),
        ),
        engine="",
        quick=False,
    ),
    Claim(
        recorder,
        (Planted("packets are whole", Recorder.elaborate, "self.send & room", "self.send"),),
        quick=False,
    ),
)
def test_claim(check, tmp_path):
    check(tmp_path)

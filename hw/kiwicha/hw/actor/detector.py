"""From KAPTURE-2's samples to a series of power values."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..pipeline import adder_tree, delay, register, saturate

SAMPLES_A_PULSE = 8
SAMPLE_BITS = 12
POWER_BITS = 16
COUNT_BITS = 10  # up to 1,024 bunches a turn, and 1,023 turns a power value
GAIN_BITS = 17
PRESHIFT = 8

DETECTOR_SETTINGS = data.StructLayout(
    {
        "first_bunch": COUNT_BITS,
        "last_bunch": COUNT_BITS,
        "baseline": POWER_BITS - 1,
        "average": COUNT_BITS,
        "decimation": COUNT_BITS,
        "power_shift": 5,
        "power_gain": GAIN_BITS,
    }
)


def beat_layout(pulses: int) -> data.StructLayout:
    """One cycle's pulses, the earliest first, and for each whether it is a turn's first bunch."""
    pulse = data.ArrayLayout(SAMPLE_BITS, SAMPLES_A_PULSE)
    return data.StructLayout({"data": data.ArrayLayout(pulse, pulses), "user": pulses})


class Detector(wiring.Component):
    """Sum the chosen bunches, less the baseline, over the last `average` of each `decimation` turns.

    `power = round(((sum << PRESHIFT) >> power_shift) * power_gain / 2**GAIN_BITS)`, saturated. It leaves
    `latency` cycles after the beat with the last chosen bunch; `turn` pulses then on every turn.
    A cycle without `enable` discards the sum and waits for a marker. Never stalls. Uses one multiplier.
    """

    i: stream.Interface
    enable: Signal
    settings: data.View
    o: stream.Interface
    turn: Signal
    saturated: Signal

    def __init__(self, *, pulses: int) -> None:
        self._pulses = pulses
        super().__init__(
            {
                "i": In(stream.Signature(beat_layout(pulses), always_ready=True)),
                "enable": In(1),
                "settings": In(DETECTOR_SETTINGS),
                "o": Out(stream.Signature(signed(POWER_BITS), always_ready=True)),
                "turn": Out(1),
                "saturated": Out(1),
            }
        )

    @staticmethod
    def latency(pulses: int) -> int:
        return 12 + ceil_log2(pulses)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings, slots = self.settings, range(self._pulses)
        beat = register(m, self.i.payload, "beat")
        valid, enable = Signal(), Signal()
        m.d.sync += [valid.eq(self.i.valid & self.enable), enable.eq(self.enable)]

        pulses = [adder_tree(m, [beat.data[n][k] for k in range(SAMPLES_A_PULSE)]) for n in slots]
        chosen, closing = self._choose(m, beat.user, valid, enable)

        # The pulses after a turn's last chosen bunch belong to the next turn, and perhaps to the next sum.
        spare = Signal(signed(COUNT_BITS + 1), reset_less=True)  # turns to go after the next one
        ends_turn, ends_sum = closing.any(), spare[-1]
        reload = register(m, settings.decimation - 2)
        counting = delay(m, enable, 3, reset=True)
        with m.If(~counting | ends_turn):
            m.d.sync += spare.eq(Mux(~counting | ends_sum, reload, spare - 1))
        use_this = (spare - register(m, settings.average - 1))[-1]
        use_next = (spare - settings.average)[-1]
        all_turns = register(m, settings.decimation <= settings.average)
        for_this, for_next = Signal(len(slots)), Signal(len(slots))
        for n in slots:
            late = closing[:n].any()
            m.d.sync += for_this[n].eq(chosen[n] & Mux(late, ~ends_sum & use_next, use_this))
            m.d.sync += for_next[n].eq(chosen[n] & late & ends_sum & all_turns)

        levels = [register(m, pulse - settings.baseline, "level") for pulse in pulses]
        this_sum, next_sum = (
            adder_tree(m, [register(m, Mux(mask[n], levels[n], 0)) for n in slots])
            for mask in (for_this, for_next)
        )
        to_sum = 2 + ceil_log2(len(slots))
        emit = delay(m, ends_turn & ends_sum, to_sum, reset=True)
        running = Signal(signed(POWER_BITS + 2 * COUNT_BITS), reset_less=True)
        total = Signal.like(running, reset_less=True)
        m.d.sync += [total.eq(running + this_sum), running.eq(Mux(emit, next_sum, running + this_sum))]
        with m.If(~delay(m, counting, to_sum, reset=True)):
            m.d.sync += running.eq(0)

        coarse = register(m, (total << PRESHIFT) >> Cat(0, 0, settings.power_shift[2:]))
        fine = register(m, coarse >> settings.power_shift[:2])
        scaled, too_large = saturate(m, fine, signed(POWER_BITS + 2))
        product = register(m, register(m, scaled) * register(m, settings.power_gain))
        rounded = (product[GAIN_BITS - 1 :].as_signed() + 1) >> 1
        power, clipped = saturate(m, rounded, signed(POWER_BITS))
        m.d.comb += self.o.payload.eq(register(m, power))
        m.d.comb += self.o.valid.eq(delay(m, emit, 6, reset=True))
        m.d.comb += self.turn.eq(delay(m, ends_turn, to_sum + 6, reset=True))
        m.d.comb += self.saturated.eq(self.o.valid & register(m, clipped | delay(m, too_large, 2)))
        return m

    def _choose(self, m: Module, markers: Value, valid: Signal, enable: Signal) -> tuple[Signal, Signal]:
        """Which pulses are chosen bunches, and which is the last of them, three cycles later."""
        count, lost = self._pulses, 1 << COUNT_BITS
        position = Signal(COUNT_BITS + 1, init=lost)  # of the next pulse; from `lost` up, no marker was seen

        def bunch(slot: int, unmarked: Value) -> Value:
            since = Const(0)
            for marked in range(min(slot + 1, count)):
                since = Mux(markers[marked], slot - marked, since)
            return Mux(register(m, markers[: slot + 1].any()), register(m, since), unmarked)

        following = bunch(count, Mux(position[-1], lost, position + count))
        valid = register(m, valid, reset=True)
        with m.If(~register(m, enable, reset=True)):
            m.d.sync += position.eq(lost)
        with m.Elif(valid):
            m.d.sync += position.eq(following)

        chosen, closing = Signal(count), Signal(count)
        present = register(m, valid, reset=True)
        for slot in range(count):
            index = register(m, bunch(slot, position + slot)[: len(position)])
            inside = (index >= self.settings.first_bunch) & (index <= self.settings.last_bunch)
            m.d.sync += chosen[slot].eq(present & inside)
            m.d.sync += closing[slot].eq(present & (index == self.settings.last_bunch))
        return chosen, closing

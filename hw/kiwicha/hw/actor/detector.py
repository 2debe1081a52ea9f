"""From KAPTURE-2's samples to a series of power values."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from ..parameters import require_whole
from ..pipeline import Stages, Timed, flow, less, register, round_half_up, saturate
from ..pipeline.staged import Staged

MAX_PULSES = 8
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


class Detector(Staged):
    """Sum the chosen bunches, less the baseline, over the last `average` of each `decimation` turns.

    `power = round(((sum << PRESHIFT) >> power_shift) * power_gain / 2**GAIN_BITS)`, saturated. It leaves
    `latency` cycles after the beat with the last chosen bunch; `turn` pulses then on every turn.
    A cycle without `enable` discards the sum and waits for a marker. Never stalls. Uses one multiplier.
    """

    i: stream.Interface
    """Beats of `pulses` pulses: their samples in `data`, and in `user` the marker of a turn's first bunch."""
    enable: Signal
    settings: data.View
    """The fields of `DETECTOR_SETTINGS`, which mean what the loop's registers of those names do."""
    o: stream.Interface
    """Power values, in 16 signed bits."""
    turn: Signal
    saturated: Signal
    """The power value on `o` was clipped."""

    def __init__(self, *, pulses: int = 8) -> None:
        require_whole("pulses", pulses, 1, MAX_PULSES)
        self._pulses = pulses
        super().__init__(
            {
                "i": In(flow(beat_layout(pulses))),
                "enable": In(1),
                "settings": In(DETECTOR_SETTINGS),
                "o": Out(flow(signed(POWER_BITS))),
                "turn": Out(1),
                "saturated": Out(1),
            }
        )

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        settings, slots, beat = self.settings, range(self._pulses), self.i.payload
        valid, enabled = (
            s.wire(self.i.valid & self.enable, name="valid", reset=True),
            s.wire(self.enable, name="enabled", reset=True),
        )
        samples = [
            [s.register(beat.data[n][k], name=f"sample{n}_{k}") for k in range(SAMPLES_A_PULSE)]
            for n in slots
        ]
        markers = s.register(beat.user, name="markers")
        s.advance()

        chosen, closing = self._choose(m, s, markers, valid, enabled)
        chosen_in = s.cycle
        pulses = [s.total(samples[n], f"pulse{n}") for n in slots]
        s.cycle = max(s.cycle, chosen_in)

        ends_sum, for_this, for_next = self._count_turns(m, s, chosen.now, closing.now, enabled.now)
        ends_turn = s.wire(closing.now.any(), name="ends_turn", reset=True)
        emit = s.wire(ends_turn.now & ends_sum, name="emit", reset=True)
        levels = [s.register(pulses[n].now - settings.baseline, name=f"level{n}") for n in slots]
        s.advance()

        terms = {
            name: [s.register(Mux(mask.now[n], levels[n].now, 0), name=f"{name}_term{n}") for n in slots]
            for name, mask in (("this", for_this), ("next", for_next))
        }
        this_sum, next_sum = (s.total(each, f"{name}_sum") for name, each in terms.items())

        running = Signal(signed(POWER_BITS + 2 * COUNT_BITS), reset_less=True)
        total = s.register(running + this_sum.now, running.shape(), name="total")
        m.d.sync += running.eq(Mux(enabled.now, Mux(emit.now, next_sum.now, running + this_sum.now), 0))
        s.advance()

        power, saturated = self._scale(m, s, total)
        m.d.comb += [self.o.payload.eq(power.now), self.o.valid.eq(emit.now), self.turn.eq(ends_turn.now)]
        m.d.comb += self.saturated.eq(emit.now & saturated.now)
        return {"o": s.cycle}

    def _choose(
        self, m: Module, s: Stages, markers: Timed, valid: Timed, enabled: Timed
    ) -> tuple[Timed, Timed]:
        """Two masks: which pulses are chosen bunches, and which is the last of them."""
        count, lost, settings = self._pulses, 1 << COUNT_BITS, self.settings
        marked, since = [], []
        for slot in range(count + 1):
            distance = Const(0)
            for earlier in range(min(slot + 1, count)):
                distance = Mux(markers.now[earlier], slot - earlier, distance)
            marked.append(s.register(markers.now[: slot + 1].any(), name=f"marked{slot}"))
            since.append(s.register(distance, name=f"since_marker{slot}"))
        s.advance()

        position = Signal(COUNT_BITS + 1, init=lost)  # of the next pulse; from `lost` up, no marker was seen
        with m.If(~enabled.now):
            m.d.sync += position.eq(lost)
        with m.Elif(valid.now):
            m.d.sync += position.eq(
                Mux(marked[-1].now, since[-1].now, Mux(position[-1], lost, position + count))
            )
        bunches = [
            s.register(
                Mux(marked[slot].now, since[slot].now, position + slot), len(position), name=f"bunch{slot}"
            )
            for slot in range(count)
        ]
        s.advance()

        inside = Cat(
            ~less(bunch.now, settings.first_bunch) & ~less(settings.last_bunch, bunch.now)
            for bunch in bunches
        )
        last = Cat(bunch.now == settings.last_bunch for bunch in bunches)
        chosen = s.register(Mux(valid.now, inside, 0), name="chosen", reset=True)
        closing = s.register(Mux(valid.now, last, 0), name="closing", reset=True)
        s.advance()
        return chosen, closing

    def _count_turns(
        self, m: Module, s: Stages, chosen: Value, closing: Value, enabled: Value
    ) -> tuple[Value, Timed, Timed]:
        """Whether this turn is a sum's last, and masks of the pulses that count for this sum and the next."""
        settings = self.settings
        spare = Signal(signed(COUNT_BITS + 1), reset_less=True)  # turns to go after the next one
        ends_sum, reload = spare[-1], register(m, settings.decimation - 2, "reload")
        with m.If(~enabled | closing.any()):
            m.d.sync += spare.eq(Mux(~enabled | ends_sum, reload, spare - 1))
        use_this = (spare - register(m, settings.average - 1, "other_turns"))[-1]
        use_next = (spare - settings.average)[-1]
        all_turns = register(m, ~less(settings.average, settings.decimation), "all_turns")

        # The pulses after a turn's last chosen bunch belong to the next turn, and perhaps to the next sum.
        late = [closing[:slot].any() for slot in range(self._pulses)]
        for_this = chosen & Cat(Mux(after, ~ends_sum & use_next, use_this) for after in late)
        for_next = chosen & Cat(after & ends_sum & all_turns for after in late)
        return ends_sum, s.register(for_this, name="for_this"), s.register(for_next, name="for_next")

    def _scale(self, m: Module, s: Stages, total: Timed) -> tuple[Timed, Timed]:
        """The power value, and whether it saturated."""
        settings = self.settings
        coarse = s.register((total.now << PRESHIFT) >> Cat(0, 0, settings.power_shift[2:]), name="coarse")
        s.advance()
        fine = s.register(coarse.now >> settings.power_shift[:2], name="fine")
        s.advance()
        narrow, overflow = saturate(m, fine.now, signed(POWER_BITS + 2), "narrow")
        shifted, too_large = s.register(narrow, name="shifted"), s.register(overflow, name="too_large")
        s.advance()
        product = s.register(shifted.now * register(m, settings.power_gain, "gain"), name="product")
        s.advance()
        rounded, clipped = saturate(m, round_half_up(product.now, GAIN_BITS), signed(POWER_BITS), "rounded")
        results = s.register(rounded, name="power"), s.register(clipped | too_large.now, name="clipped")
        s.advance()
        return results

"""The `feedback` core: detector, features, actor and modulator in one loop."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from ..bus import Control, RegisterTable
from ..core import Core
from ..pipeline import delay, register
from .actor import Actor
from .config import FeedbackConfig
from .core import connect_actor, count
from .detector import POWER_BITS, Detector, beat_layout
from .features import FEATURES, PHASE_BITS, STATE_FRACTION, Features
from .feedback_registers import feedback_table
from .layout import words
from .modulator import MODULATION_BITS, Modulator, Noise
from .recorder import PACKET_WORD, Recorder


class FeedbackCore(Core):
    """Turn a digitiser's samples into an RF modulation, `config.loop_latency(...)` cycles later.

    `start` closes the loop. A stop, `interlock`, a failed policy or the end of an episode opens it, and
    ends the job. `modulation` is zero until the window has filled and the first action is out.
    """

    name = "feedback"
    config_type = FeedbackConfig

    s_axis_samples: stream.Interface
    m_axis_transition: stream.Interface
    interlock: Signal
    modulation: Signal

    def __init__(self, config: FeedbackConfig) -> None:
        ports = {
            "s_axis_samples": In(stream.Signature(beat_layout(config.pulses))),
            "m_axis_transition": Out(stream.Signature(PACKET_WORD)),
            "interlock": In(1),
            "modulation": Out(signed(MODULATION_BITS)),
        }
        super().__init__(config, ports)

    @classmethod
    def register_table(cls, config: FeedbackConfig) -> RegisterTable:
        return feedback_table(config)

    @property
    def extra_domains(self) -> tuple[str, ...]:
        return ("digitizer",) if self.config.digitizer_clock else ()

    @property
    def port_domains(self) -> dict[str, str]:
        return {"s_axis_samples": "digitizer"} if self.config.digitizer_clock else {}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        m.submodules.control = control = Control(self.registers)
        m.submodules.detector = detector = Detector(pulses=config.pulses)
        m.submodules.features = features = Features(window=config.window)
        m.submodules.actor = actor = Actor(config)
        m.submodules.noise = noise = Noise()
        m.submodules.modulator = modulator = Modulator(max_amplitude=config.max_amplitude)
        m.submodules.recorder = recorder = Recorder(
            max_size=config.max_inputs, queue_words=config.queue_words
        )
        value, errors = control.value, control.set["errors"]
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        wiring.connect(m, recorder.o, wiring.flipped(self.m_axis_transition))
        connect_actor(m, control, actor)
        for block in detector, features, modulator:
            m.d.comb += [block.settings[name].eq(value[name]) for name, _ in block.settings.shape()]

        self._receive(m, control, detector)
        m.d.comb += [errors.power_saturated.eq(detector.saturated), self.irq.eq(control.irq)]

        # One power value is handled at a time, so every stage's inputs hold still while it works.
        working, raw = Signal(), Signal()
        take = register(m, detector.o.valid & ~working, "take", reset=True)
        power = register(m, detector.o.payload, "power")
        m.d.comb += [errors.overrun.eq(detector.o.valid & working), value["stepping"].eq(working)]
        with m.If(~working):
            m.d.sync += raw.eq(value["mode"].raw)

        history = Signal(data.ArrayLayout(signed(POWER_BITS), config.max_inputs), reset_less=True)
        with m.If(take):
            m.d.sync += history.eq(Cat(power, history))
        m.d.comb += [features.i.valid.eq(take), features.i.payload.eq(power), value["power"].eq(history[0])]
        m.d.comb += features.modulation_phase.eq(register(m, modulator.phase[-PHASE_BITS:]))

        state = Signal(words(config.max_inputs))
        for n in range(config.max_inputs):
            sample = history[n].shift_left(STATE_FRACTION)
            # Only a policy's own inputs count, so those past the features need no multiplexer.
            m.d.comb += state[n].eq(Mux(raw, sample, features.state[n]) if n < len(FEATURES) else sample)
        described = Mux(raw, register(m, take, reset=True), features.state_valid)
        launch = register(m, features.full & described, "launch", reset=True)
        m.d.comb += [actor.i.valid.eq(launch), actor.i.payload.eq(state), actor.o.ready.eq(1)]

        m.d.comb += [noise.seed.eq(value["seed"]), noise.reseed.eq(control.written["seed"])]
        m.d.comb += noise.scales.eq(Cat(value["amplitude_noise"], value["frequency_noise"]))
        m.d.sync += noise.draw.eq(launch)

        m.d.comb += [modulator.i.valid.eq(actor.o.valid), modulator.i.payload.eq(actor.o.payload)]
        m.d.comb += [modulator.noise.eq(noise.o), modulator.raw.eq(raw), modulator.turn.eq(detector.turn)]
        m.d.comb += [self.modulation.eq(modulator.o), value["modulation"].eq(modulator.o)]

        m.d.comb += recorder.state.eq(state)
        with m.If(take):
            m.d.sync += recorder.header.action.eq(modulator.applied)
        episode_ends = self._record(m, control, features, recorder, raw)
        self._guard(m, control, detector, features, modulator, episode_ends, actor.failed)

        # A step is over once its reward is known, its action has reached the output and its packet is queued.
        measuring = Signal()
        with m.If(detector.o.valid & ~working):
            m.d.sync += [working.eq(1), measuring.eq(1)]
        with m.If(delay(m, features.reward_valid, 2, reset=True)):
            m.d.sync += measuring.eq(0)
        settling = Signal(2)
        m.d.sync += settling.eq(Cat(~actor.i.ready, settling))
        over = working & ~measuring & ~recorder.busy & ~settling.any()
        with m.If(over):
            m.d.sync += working.eq(0)
        count(m, value["steps"], register(m, over, reset=True))
        return m

    def _receive(self, m: Module, control: Control, detector: Detector) -> None:
        samples = self.s_axis_samples
        if not self.config.digitizer_clock:
            m.d.comb += [samples.ready.eq(1), detector.i.valid.eq(samples.valid)]
            m.d.comb += detector.i.payload.eq(samples.payload)
            return

        # A digitiser cannot wait. The next beat that fits tells the other clock that some did not.
        lost = Signal()
        width = samples.payload.shape().size + 1
        m.submodules.crossing = queue = fifo.AsyncFIFOBuffered(
            width=width, depth=17, w_domain="digitizer", r_domain="sync"
        )
        m.d.comb += [queue.w_data.eq(Cat(lost, samples.payload)), queue.w_en.eq(samples.valid)]
        m.d.comb += [samples.ready.eq(queue.w_rdy), queue.r_en.eq(1)]
        with m.If(samples.valid):
            m.d.digitizer += lost.eq(~queue.w_rdy)
        m.d.comb += [detector.i.valid.eq(queue.r_rdy), detector.i.payload.eq(queue.r_data[1:])]
        m.d.comb += control.set["errors"].samples_lost.eq(queue.r_rdy & queue.r_data[0])

    def _record(
        self, m: Module, control: Control, features: Features, recorder: Recorder, raw: Signal
    ) -> Signal:
        """Make a transition of each state but an episode's first. Returns the pulse that ends an episode."""
        value, header = control.value, recorder.header
        has_previous, wanted, episode_ends = Signal(), Signal(), Signal()
        too_wide = features.state[FEATURES.index("margin")] < 0
        m.d.sync += episode_ends.eq(features.state_valid & features.full & has_previous & too_wide)
        with m.If(features.state_valid):
            m.d.sync += [wanted.eq(features.full), has_previous.eq(1), recorder.send.eq(has_previous)]
            m.d.sync += [header.done.eq(too_wide), header.number.eq(value["transitions"])]
        with m.If(~features.full):
            m.d.sync += has_previous.eq(0)

        asked, most = value["raw_samples"], self.config.max_inputs
        with m.If(features.state_valid):
            m.d.sync += recorder.size.eq(
                Mux(raw, Mux((asked == 0) | (asked > most), most, asked), len(FEATURES))
            )
        m.d.sync += [recorder.start.eq(features.reward_valid & wanted), header.reward.eq(features.reward)]
        count(m, value["transitions"], recorder.start & recorder.send)
        count(m, value["dropped"], recorder.dropped)
        count(m, value["episodes"], episode_ends)
        return episode_ends

    def _guard(
        self,
        m: Module,
        control: Control,
        detector: Detector,
        features: Features,
        modulator: Modulator,
        episode_ends: Signal,
        policy_failed: Signal,
    ) -> None:
        """Everything that zeroes the output. Each cause also empties the window, so nothing stale follows."""
        value, errors = control.value, control.set["errors"]
        interlock = Signal()
        m.submodules.interlock = FFSynchronizer(self.interlock, interlock)

        # The watch begins with the first power value, so the loop may be closed before the beam is there.
        patience = Signal(signed(len(value["timeout"]) + 1), reset_less=True)
        watching, starved = Signal(), Signal()
        m.d.sync += [patience.eq(patience - 1), starved.eq(watching & patience[-1] & ~starved)]
        with m.If(detector.o.valid):
            m.d.sync += [patience.eq(value["timeout"]), watching.eq(1)]
        with m.If(starved | ~control.busy):
            m.d.sync += watching.eq(0)

        stop = interlock | value["loop_stop"].stop | policy_failed
        m.d.sync += control.finish.eq(control.busy & (stop | episode_ends & ~value["mode"].auto_restart))
        m.d.sync += features.restart.eq(stop | episode_ends | starved | ~control.busy)
        m.d.comb += detector.enable.eq(control.busy & ~starved)
        m.d.comb += modulator.run.eq(features.full & ~features.restart & ~interlock)
        m.d.comb += [errors.interlock.eq(interlock & control.busy), errors.starved.eq(starved)]

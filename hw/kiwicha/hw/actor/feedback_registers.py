"""The registers of the `feedback` core."""

from ..bus import Access, Field, Register, RegisterTable, control_table
from .config import FeedbackConfig
from .core import ACTOR_ERRORS, ACTOR_REGISTERS
from .detector import COUNT_BITS, DETECTOR_SETTINGS
from .features import FEATURE_SETTINGS
from .modulator import MODULATOR_SETTINGS, NOISE_SCALE_BITS
from .slow_memory import SLOW_SETTINGS

_ERRORS = (
    Field("interlock", "The interlock stopped the loop"),
    Field("starved", "No power value came within `timeout`; the output went to zero"),
    Field("overrun", "A power value came while the last was being handled, and was dropped"),
    Field("power_saturated", "A power value was out of range, and was clipped"),
    Field("samples_lost", "The digitiser offered a beat that the clock crossing had no room for"),
)

MODE = (
    Field("raw", "The state is the latest power values, and the first action is the modulation"),
    Field("auto_restart", "After an episode ends, refill the window and begin another"),
    Field("slow", "The state is the slow memory's, unless `raw` is set, and the reward bears its penalty"),
    Field("direct", "The first action is the modulation, whatever the state"),
)

# Name, meaning and value after reset, in the order of their offsets.
_SETTINGS = (
    ("first_bunch", "The first bunch to sum; the marked one is 0", 0),
    ("last_bunch", "The last bunch to sum", 0),
    ("baseline", "Subtracted from the sum of each pulse's eight samples", 0),
    ("average", "Turns that a power value sums", 1),
    ("decimation", "Turns from one power value to the next", 13),
    ("power_shift", "The sum is multiplied by 256 and shifted right by this", 7),
    ("power_gain", "It is then multiplied by this over 2^17", 1 << 16),
    ("threshold", "A standard deviation above this ends the episode; Q17.14", (1 << 31) - 1),
    ("mean_weight", "Of the mean in the reward; signed Q7.16", 0),
    ("deviation_weight", "Of the standard deviation in the reward; signed Q7.16", 1 << 16),
    ("amplitude_limit", "The largest modulation, of 32,768", 0),
    ("frequency_low", "The lowest frequency; signed, 2^32 is a cycle a turn", 0),
    ("frequency_high", "The highest frequency", (1 << 31) - 1),
    ("amplitude_noise", "The noise's standard deviation on the first action, over 147.8", 0),
    ("frequency_noise", "The same for the second action", 0),
    ("seed", "Writing it restarts the noise", 0),
    ("raw_samples", "Power values in a transition's state, in raw mode", 8),
    ("timeout", "Cycles without a power value after which the output is zero", 10_000),
    ("interval", "Power values from one decision to the next; 0 counts as 1", 1),
    ("ripple_rate", "Of the two means that the ripple departs from, over 2^16", 21_606),
    ("smoothing_rate", "Of the means that give the envelope and the level", 5039),
    ("short_rate", "Of their short means", 868),
    ("long_rate", "Of their long means, and of the action's", 87),
    ("slow_weight", "Of the slow band's size, against the reward; Q7.16", 0),
    ("swell_weight", "The same for the swell", 0),
    ("effort_weight", "The same for the action", 0),
)

_WIDTHS = {
    name: field.width
    for layout in (DETECTOR_SETTINGS, FEATURE_SETTINGS, MODULATOR_SETTINGS, SLOW_SETTINGS)
    for name, field in layout
} | {
    "amplitude_noise": NOISE_SCALE_BITS,
    "frequency_noise": NOISE_SCALE_BITS,
    "raw_samples": 6,
    "interval": COUNT_BITS,
}


def feedback_table(config: FeedbackConfig) -> RegisterTable:
    registers = [
        *ACTOR_REGISTERS,
        Register(
            0x80, "loop_stop", Access.PULSE, "Commands", (Field("stop", "Zero the output and end the job"),)
        ),
        Register(0x84, "mode", Access.READ_WRITE, "How the loop runs", MODE),
        Register(0x88, "modulation", Access.READ, "The output now; signed", width=16),
        Register(0x8C, "power", Access.READ, "The latest power value; signed", width=16),
        Register(0x90, "steps", Access.READ, "Power values fully handled since reset, modulo 2^32"),
        Register(0x94, "transitions", Access.READ, "Transitions made, dropped ones included, modulo 2^32"),
        Register(0x98, "dropped", Access.READ, "Transitions that found the queue full, modulo 2^32"),
        Register(0x9C, "episodes", Access.READ, "Episodes that the threshold ended, modulo 2^32"),
        Register(0xA0, "stepping", Access.READ, "1 while a power value is being handled", width=1),
        *(
            Register(0x100 + 4 * n, name, Access.READ_WRITE, doc, width=_WIDTHS.get(name, 32), init=init)
            for n, (name, doc, init) in enumerate(_SETTINGS)
        ),
    ]
    errors = (*ACTOR_ERRORS, *_ERRORS)
    return control_table(identity=b"KFBK", fingerprint=config.fingerprint, errors=errors, registers=registers)

"""The parameters of the `actor` and `feedback` generators, and all that follows from them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

from amaranth.utils import ceil_log2

from ..config import Config, InputError, added_field
from .features import FEATURES
from .layout import INSTRUCTION, LIMITS, NEURON, RESCALE, SEGMENT, VALUE_BITS, WORD_BITS, Region
from .schedule import Schedule, ceil_div, schedule
from .timing import actor_timing, cycles_around_actor

MAX_WEIGHT_ROWS = 1 << 16
MAX_WEIGHTS = 1 << 23


def _powers_of_two(low: int, high: int) -> list[int]:
    return [1 << n for n in range(low.bit_length() - 1, high.bit_length())]


@dataclass(frozen=True, kw_only=True)
class ActorConfig(Config):
    """The largest policy that the core holds, and the arithmetic that runs it."""

    max_inputs: int = 32
    """Values in a state."""
    max_layers: int = 5
    """Dense layers, the output layer included."""
    max_width: int = 64
    """Neurons in a hidden layer."""
    max_actions: int = 4
    """Values in an action."""
    multipliers: int = 128
    """In the array. `total_multipliers` counts the others too."""
    weight_bits: int = 8
    """8 or 16."""
    activation_bits: int = 16
    """8 or 16, for the values between layers."""
    pack_products: bool = added_field(False)
    """Two of the array's products share a 27-bit multiplier, such as a DSP48E2."""
    tables: int = 2
    """Activations that load with a policy, besides ReLU, clips, tanh and the sigmoid."""
    tlast: bool = added_field(False)
    """`m_axis_action` ends a packet with each action, as a DMA engine needs."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {},
        "large": {"multipliers": 1024},
        "board": {"multipliers": 32},
    }

    def __post_init__(self) -> None:
        self._require("max_inputs", range(1, 1025))
        self._require("max_layers", range(1, 17))
        self._require("max_width", range(1, 2049))
        self._require("max_actions", range(1, 257))
        self._require("multipliers", _powers_of_two(4, 4096))
        self._require("weight_bits", (8, 16))
        self._require("activation_bits", (8, 16))
        self._require("pack_products", (False, True))
        self._require("tables", range(17))
        self._require("tlast", (False, True))
        if self.pack_products and (self.weight_bits, self.activation_bits) != (8, 8):
            raise InputError("pack_products is for 8 x 8 bits; set activation_bits=8 and weight_bits=8")
        limit = min(MAX_WEIGHTS, MAX_WEIGHT_ROWS * self.multipliers)
        if (weights := self._weight_rows * self.multipliers) > limit:
            raise InputError(
                f"max_layers={self.max_layers} and max_width={self.max_width} need {weights:,} weights, and "
                f"the limit with {self.multipliers} multipliers is {limit:,}; use a smaller network"
            )

    @property
    def fingerprint(self) -> int:
        """32 bits that tell configurations apart, and with them the layout and the timing of a policy."""
        layouts = INSTRUCTION, NEURON, LIMITS, RESCALE, SEGMENT
        fields = [(name, field.offset, field.width) for layout in layouts for name, field in layout]
        return zlib.crc32(repr((fields, actor_timing())).encode(), super().fingerprint)

    @property
    def lanes(self) -> int:
        """Neurons that are computed side by side."""
        return 1 << ceil_log2(self.multipliers) // 2

    @property
    def fan_in(self) -> int:
        """Inputs that each lane takes in a cycle."""
        return self.multipliers // self.lanes

    @property
    def action_lanes(self) -> int:
        """The lanes that can give an action."""
        return min(self.lanes, self.max_actions)

    @property
    def total_multipliers(self) -> int:
        """The array's, one for each lane's activation, and those that rescale actions."""
        return self.multipliers + self.lanes + self.action_lanes

    @property
    def accumulator_bits(self) -> int:
        """Enough for the largest sum or a state value, plus a bias as large."""
        terms = max(self.max_inputs, self.max_width)
        return max(self.weight_bits + VALUE_BITS + ceil_log2(terms), WORD_BITS + 1) + 1

    @property
    def buffer_rows(self) -> int:
        """In each half of the activation buffer."""
        return ceil_div(max(self.max_inputs, self.max_width), self.fan_in)

    @property
    def max_sizes(self) -> tuple[int, ...]:
        """The inputs, then each layer's neurons, of the largest network that fits."""
        return (self.max_inputs, *[self.max_width] * (self.max_layers - 1), self.max_actions)

    @property
    def _weight_rows(self) -> int:
        sizes = self.max_sizes
        return sum(ceil_div(a, self.fan_in) * ceil_div(b, self.lanes) for a, b in pairwise(sizes))

    @cached_property
    def memory_shapes(self) -> dict[Region, tuple[int, int]]:
        """The rows in a bank of each memory, and the words in a row."""
        groups = sum(ceil_div(size, self.lanes) for size in self.max_sizes)
        longest = len(self.schedule(self.max_sizes, [True] * self.max_layers).instructions)
        bits = {
            Region.PROGRAM: (longest + 1, INSTRUCTION.size),  # a program that reaches the last row has failed
            Region.WEIGHTS: (self._weight_rows, self.multipliers * self.weight_bits),
            Region.NEURONS: (groups, self.lanes * NEURON.size),
            Region.LIMITS: (groups, self.lanes * LIMITS.size),
            Region.RESCALE: (ceil_div(self.max_actions, self.lanes), self.action_lanes * RESCALE.size),
        }
        return {
            region: (rows, 1 << ceil_log2(ceil_div(width, WORD_BITS)))
            for region, (rows, width) in bits.items()
        }

    def needs(self, sizes: Sequence[int]) -> dict[str, int]:
        """The fields that are too small for a network of these sizes, with the values that it needs."""
        wanted = {
            "max_inputs": sizes[0],
            "max_layers": len(sizes) - 1,
            "max_width": max(sizes[1:-1], default=1),
            "max_actions": sizes[-1],
        }
        return {key: value for key, value in wanted.items() if value > getattr(self, key)}

    def schedule(self, sizes: Sequence[int], tanh: Sequence[bool]) -> Schedule:
        """What the core does in each cycle, for a network that is given as to `latency`."""
        if len(sizes) < 2 or min(sizes) < 1 or len(tanh) != len(sizes) - 1:
            raise InputError(f"sizes {tuple(sizes)} and {len(tanh)} layer kinds describe no network")
        if needs := self.needs(sizes):
            settings = ", ".join(f"{key}={value}" for key, value in needs.items())
            raise InputError(
                f"the network {'-'.join(map(str, sizes))} does not fit the core; it needs {settings}"
            )
        return schedule(sizes, tanh, lanes=self.lanes, fan_in=self.fan_in, rows=self.buffer_rows)

    def latency(self, sizes: Sequence[int], tanh: Sequence[bool] | None = None) -> int:
        """Cycles from accepting a state to offering its action. No weight or state changes them.

        `sizes` counts the inputs, then each layer's neurons. `tanh` says which layers end in one, or
        in a table.
        """
        return self.schedule(sizes, [False] * (len(sizes) - 1) if tanh is None else tanh).latency


@dataclass(frozen=True, kw_only=True)
class FeedbackConfig(ActorConfig):
    """The actor's parameters, and those of the loop around it."""

    max_actions: int = 2
    """The modulation's amplitude and frequency."""
    pulses: int = 8
    """In one beat of the sample stream."""
    window: int = 64
    """Power values that the features describe."""
    digitizer_clock: bool = False
    """Whether samples arrive on a clock of their own."""
    max_amplitude: int = 32767
    """A limit on the modulation that no register can lift."""
    queue_words: int = 512
    """Of the queue in which transitions wait for their reader."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("max_inputs", range(len(FEATURES), 33))
        self._require("max_actions", (2,))
        self._require("tlast", (False,))  # it has no stream of actions
        self._require("pulses", range(1, 9))
        self._require("window", _powers_of_two(32, 1024))
        self._require("digitizer_clock", (False, True))
        self._require("max_amplitude", range(32768))
        self._require("queue_words", _powers_of_two(128, 1 << 16))

    @property
    def total_multipliers(self) -> int:
        """The actor's, the detector's one, the spectrum's four and the modulator's one."""
        return super().total_multipliers + 6

    def loop_latency(
        self,
        sizes: Sequence[int],
        tanh: Sequence[bool] | None = None,
        *,
        raw: bool = False,
        slow: bool = False,
    ) -> int:
        """Cycles from the beat with the last sample to the modulation that answers it.

        A crossing from the digitiser's clock adds to them.
        """
        around = cycles_around_actor(pulses=self.pulses, window=self.window, raw=raw, slow=slow)
        return around + self.latency(sizes, tanh)

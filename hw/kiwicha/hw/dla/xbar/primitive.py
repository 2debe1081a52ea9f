"""What a primitive is. Ours and a user's are written alike."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from amaranth.hdl import ShapeLike
from numpy.typing import NDArray

from ...config import InputError
from ...pipeline import Stages, Timed
from .widths import VALUE_BITS

Array = NDArray[Any]
T = TypeVar("T")

KNOWN: dict[str, type["Primitive"]] = {}
"""Each primitive whose class has been defined, by name."""
SWITCH = "on"
"""The setting that turns on a primitive with no `switches` of its own."""


def _operands(pattern: Sequence[Any]) -> Iterator[Any]:
    for operand in pattern[1:]:
        yield from _operands(operand) if isinstance(operand, tuple | list) else [operand]


@dataclasses.dataclass(frozen=True)
class Sample(Generic[T]):
    """A value on its way through the Xbar: arrays in a reference, `Timed` signals in hardware."""

    value: T
    """The number itself, signed."""
    saturated: T
    """It has been cut off at the end of a range, here or earlier."""
    at_low_end: T
    """If it is `saturated`, which end that was. The custom ReLU sets it, for the pool."""

    def with_value(self, value: T, saturated: T | None = None) -> Self:
        """Another value, with the flags that this one has unless `saturated` is given."""
        flag = self.saturated if saturated is None else saturated
        return dataclasses.replace(self, value=value, saturated=flag)


class Primitive:
    """One step that each lane of the Xbar applies to its values.

    A subclass gives a `name`, its `settings` and `coefficients`, and its arithmetic twice: as `reference`
    and as `hardware`. With `patterns` and `quantize`, the compiler gives it the ONNX nodes that it can do.

    A user's primitive comes after the table and before the pool, where a value has 16 bits. The Xbar
    bypasses it in layers that do not use it, and saturates its result to 16 bits.

    The Xbar makes the instance, and gives it its own `activation_bits` and `interleave`.
    """

    name: ClassVar[str]
    """Configurations and stored programs hold it, so take a new one when the arithmetic changes."""
    settings: ClassVar[Mapping[str, ShapeLike]] = {}
    """The shape of each number that a layer sets once."""
    coefficients: ClassVar[Mapping[str, ShapeLike]] = {}
    """The shape of each number that a layer sets for each channel."""
    inputs: ClassVar[Sequence[str]] = ()
    """What it reads besides. "other" is the same place of a second tensor, in 16 bits."""
    patterns: ClassVar[Sequence[tuple[Any, ...]]] = ()
    """The element-wise ONNX nodes that it replaces, each as `(operator, *operands)`.

    An operand is such a tuple, "x" for the value, "other", a number, or any other name for a constant.
    """
    switches: ClassVar[Sequence[str] | None] = None
    """The settings that turn it on, if it has its own bypass and saturation. Empty if it always acts."""
    input_bits: ClassVar[int | None] = VALUE_BITS
    """None for an accumulator."""

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return  # a base of several primitives
        for name in (cls.name, *cls.settings, *cls.coefficients):
            if not (isinstance(name, str) and re.fullmatch("[a-z][a-z0-9_]*", name)):
                raise InputError(f"{cls.__name__} has the name {name!r}; use lower case, digits and _")
        if cls.name in KNOWN and KNOWN[cls.name].is_ours():
            raise InputError(f"the name {cls.name!r} is that of a primitive of Kiwicha's; choose another")
        fields = [
            *cls.settings,
            *cls.coefficients,
            "other",
            "value",
            "saturated",
            "at_low_end",
            "meta",
            SWITCH,
        ]
        if taken := [name for name in fields if fields.count(name) > 1]:
            raise InputError(f"the field name {taken[0]!r} of {cls.__name__} is taken; choose another")
        if not cls.is_ours() and set(cls.inputs) - {"other"}:
            raise InputError(f"{cls.__name__} has inputs={cls.inputs!r}; write ('other',) or ()")
        for pattern in cls.patterns:
            operands = set(_operands(pattern)) if isinstance(pattern, tuple | list) else set()
            if operands & {"x", "other"} != {"x", *cls.inputs}:
                raise InputError(
                    f"{cls.__name__} has the pattern {pattern!r}; write (operator, *operands), with 'x' "
                    "among the operands, and 'other' just if `inputs` has it"
                )
        KNOWN[cls.name] = cls

    def __init__(self, *, activation_bits: int = VALUE_BITS, interleave: int = 1) -> None:
        self.activation_bits, self.interleave = activation_bits, interleave

    @classmethod
    def is_ours(cls) -> bool:
        """Whether it comes with Kiwicha."""
        return cls.__module__.startswith(f"{__package__}.")

    def reference(self, x: Sample[Array], fields: Mapping[str, Any]) -> Sample[Array]:
        """The arithmetic, on int64 arrays whose last axis is the channel.

        `fields` holds its settings, coefficients and inputs by name.
        """
        raise InputError(f"the primitive {self.name!r} has no method `reference`")

    def hardware(self, s: Stages, x: Sample[Timed], fields: Mapping[str, Timed]) -> Sample[Timed]:
        """The same for one lane: a value a cycle, in as many stages as it likes."""
        raise InputError(f"the primitive {self.name!r} has no method `hardware`")

    def accepts(self, constants: Mapping[str, Any]) -> bool:
        """Whether it can do nodes that match a pattern, given its constants and the nodes' attributes."""
        return True

    def quantize(
        self, constants: Mapping[str, Any], scale: float, other_scale: Array | None
    ) -> Mapping[str, Any]:
        """Its settings and coefficients for nodes that it accepted. The compiler rounds them to integers.

        `scale` is the real value of the integer 1, going in and coming out alike. `other_scale` is that of
        "other" in each channel. Each of a pattern's constants, too, has a number for each channel.
        """
        return {}

    def never_decreases(self, fields: Mapping[str, Any]) -> bool:
        """Whether a larger value never gives a smaller result, so that a max pool may come first."""
        return False

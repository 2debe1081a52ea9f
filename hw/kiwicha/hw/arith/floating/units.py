"""One component for each floating-point operation.

Each takes operands on `i` every cycle, never stalls, and gives `result`, `flags` and the caller's `meta` on
`o` after `latency` cycles. Results are rounded to nearest even, and every NaN result is the quiet NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from amaranth import Shape
from amaranth.hdl import ShapeLike

from ...pipeline import Pipeline, Stages, Timed
from . import arithmetic, conversion
from .format import FloatFormat
from .packing import Outcome


class _Unit(Pipeline):
    def __init__(
        self, operation: Callable[..., Outcome], fmt: FloatFormat, meta: ShapeLike, **operands: Any
    ) -> None:
        if not isinstance(fmt, FloatFormat):
            raise TypeError(f"format must be a FloatFormat, such as binary32, not {fmt!r}")

        def datapath(s: Stages, **values: Timed) -> dict[str, Timed]:
            return operation(s, fmt, **values)._asdict()

        super().__init__(operands, datapath, meta=meta)


class Adder(_Unit):
    """``a + b``, in `format`."""

    def __init__(self, *, format: FloatFormat, meta: ShapeLike = 0) -> None:
        super().__init__(arithmetic.add, format, meta, a=format, b=format)


class Subtractor(_Unit):
    """``a - b``, in `format`."""

    def __init__(self, *, format: FloatFormat, meta: ShapeLike = 0) -> None:
        super().__init__(arithmetic.subtract, format, meta, a=format, b=format)


class Multiplier(_Unit):
    """``a * b``, in `format`. Uses ``ceil(precision / 18)**2`` DSP blocks."""

    def __init__(self, *, format: FloatFormat, meta: ShapeLike = 0) -> None:
        super().__init__(arithmetic.multiply, format, meta, a=format, b=format)


class Divider(_Unit):
    """``a / b`` in `format`, by restoring division: one stage for each bit, and no DSP block."""

    def __init__(self, *, format: FloatFormat, meta: ShapeLike = 0) -> None:
        super().__init__(arithmetic.divide, format, meta, a=format, b=format)


class SquareRoot(_Unit):
    """``sqrt(a)`` in `format`: one stage for each bit, and no DSP block."""

    def __init__(self, *, format: FloatFormat, meta: ShapeLike = 0) -> None:
        super().__init__(arithmetic.square_root, format, meta, a=format)


class Comparator(_Unit):
    """Compares `a` with `b`, in `format`. `result` has one of `less`, `equal`, `greater` and `unordered`.

    A signalling NaN is invalid. With `signalling`, as IEEE 754 asks of ``<`` and ``<=``, so is any NaN.
    """

    def __init__(self, *, format: FloatFormat, signalling: bool = False, meta: ShapeLike = 0) -> None:
        super().__init__(partial(arithmetic.compare, signalling=signalling), format, meta, a=format, b=format)


class ToFixed(_Unit):
    """``round(a * 2**fraction_bits)``, from `format` to an integer of `shape`.

    A value that does not fit saturates and is invalid. NaN gives the largest value.
    """

    def __init__(
        self, *, format: FloatFormat, shape: Shape, fraction_bits: int = 0, meta: ShapeLike = 0
    ) -> None:
        operation = partial(conversion.to_fixed, shape=Shape.cast(shape), fraction_bits=fraction_bits)
        super().__init__(operation, format, meta, a=format)


class FromFixed(_Unit):
    """``a / 2**fraction_bits``, from an integer of `shape` to `format`."""

    def __init__(
        self, *, format: FloatFormat, shape: Shape, fraction_bits: int = 0, meta: ShapeLike = 0
    ) -> None:
        operation = partial(conversion.from_fixed, fraction_bits=fraction_bits)
        super().__init__(operation, format, meta, a=Shape.cast(shape))

"""Pipelines written as ordinary Python arithmetic."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from amaranth import Mux, Shape
from amaranth.hdl import ShapeLike

from ...pipeline import Pipeline, Stages, Timed
from . import arithmetic, conversion
from .format import FLAGS, ORDER, FloatFormat
from .packing import Outcome


class Formula(Pipeline):
    """The pipeline that computes a Python `function`: one unit for each operator, and all delays balanced.

    The function's parameters are the fields of `i`. Each has the shape `format`, unless `inputs` gives it an
    integer shape. The function returns a dict, whose keys are the fields of `o`, or one term, which is called
    `result`. `o` also has `flags`, the OR of every unit's, and `meta`.

    Operations are done in the order written, so results equal numpy's in the same format.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        format: FloatFormat,
        inputs: Mapping[str, Shape] | None = None,
        meta: ShapeLike = 0,
    ) -> None:
        if not isinstance(format, FloatFormat):
            raise TypeError(f"format must be a FloatFormat, such as binary32, not {format!r}")
        parameters = inspect.signature(function).parameters
        shapes: dict[str, Any] = {
            name: format for name, each in parameters.items() if each.default is each.empty
        }
        for name, shape in (inputs or {}).items():
            if name not in shapes:
                raise ValueError(f"inputs names {name!r}, but the function's parameters are {list(shapes)}")
            shapes[name] = shape if shape == format else Shape.cast(shape)

        def datapath(s: Stages, /, **operands: Timed) -> dict[str, Timed]:
            trace = Trace(s, format)
            returned = function(**{name: Term(trace, operand) for name, operand in operands.items()})
            terms = returned if isinstance(returned, Mapping) else {"result": returned}
            if "flags" in terms:
                raise ValueError("the name 'flags' is taken by the exception flags; choose another")
            return {name: trace.timed(term) for name, term in terms.items()} | {"flags": trace.flags()}

        super().__init__(shapes, datapath, meta=meta)


class Trace:
    """Builds the units of one formula, each starting as soon as its operands exist."""

    def __init__(self, stages: Stages, fmt: FloatFormat) -> None:
        self.stages = stages
        self.format = fmt
        self._flags: list[Timed] = []

    def timed(self, operand: "Term | float") -> Timed:
        if isinstance(operand, Term):
            if operand._trace is not self:
                raise ValueError("a term of one formula cannot be used in another")
            return operand.timed
        if isinstance(operand, Real):
            return self.stages.constant(self.format.encode(operand), self.format)
        raise TypeError(f"a formula works on its terms and on numbers, not on {operand!r}")

    def floats(self, *operands: "Term | float") -> list[Timed]:
        values = [self.timed(operand) for operand in operands]
        if not all(isinstance(value.shape, FloatFormat) for value in values):
            raise TypeError("this operation needs floating-point terms; convert an integer with to_float()")
        return values

    def unit(self, operation: Callable[..., Outcome], operands: list[Timed], **options: Any) -> "Term":
        self.stages.start_after(*operands)
        with self.stages.submodule(operation.__name__):
            outcome = operation(self.stages, self.format, *operands, **options)
        self._flags.append(outcome.flags)
        return Term(self, outcome.result)

    def logic(self, expression: Callable[..., Any], operands: list[Timed], shape: Any) -> "Term":
        """Wiring, or one gate, which takes no cycle."""
        self.stages.start_after(*operands)
        return Term(self, self.stages.wire(expression(*(each.now for each in operands)), shape, name="term"))

    def flags(self) -> Timed:
        raised = self.stages.constant(0, FLAGS)
        for flags in sorted(self._flags, key=lambda each: each.cycle):
            self.stages.start_after(flags)
            raised = self.stages.wire(raised.now | flags.now, FLAGS)
        return raised


class Term:
    """A value in a `Formula`. Has ``+ - * /``, whole powers, ``abs``, comparisons and the methods below.

    A comparison gives a one-bit term, for `select` and for ``& | ~``.
    """

    def __init__(self, trace: Trace, timed: Timed) -> None:
        self._trace = trace
        self.timed = timed

    def sqrt(self) -> "Term":
        """The square root. `numpy.sqrt` calls this, so one function serves both arrays and hardware."""
        return self._apply(arithmetic.square_root, self)

    def to_fixed(self, shape: Shape, *, fraction_bits: int = 0) -> "Term":
        """``round(self * 2**fraction_bits)``, as an integer term of `shape`. It saturates."""
        return self._apply(conversion.to_fixed, self, shape=Shape.cast(shape), fraction_bits=fraction_bits)

    def to_float(self, *, fraction_bits: int = 0) -> "Term":
        """``self / 2**fraction_bits``, for an integer term."""
        if isinstance(self.timed.shape, FloatFormat):
            raise TypeError("to_float() converts an integer term, and this one is floating-point already")
        return self._trace.unit(conversion.from_fixed, [self.timed], fraction_bits=fraction_bits)

    def __add__(self, other: "Term | float") -> "Term":
        return self._apply(arithmetic.add, self, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self._apply(arithmetic.subtract, self, other)

    def __rsub__(self, other: float) -> "Term":
        return self._apply(arithmetic.subtract, other, self)

    def __mul__(self, other: "Term | float") -> "Term":
        return self._apply(arithmetic.multiply, self, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self._apply(arithmetic.divide, self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return self._apply(arithmetic.divide, other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, power: int) -> "Term":
        """By repeated squaring, so ``x**3`` is ``(x * x) * x``."""
        if not isinstance(power, int) or power == 0:
            raise ValueError(
                f"a power must be an integer other than 0, not {power!r}; for a root, use sqrt()"
            )
        if power < 0:
            return 1 / self**-power
        if power == 1:
            return self
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __neg__(self) -> "Term":
        fmt = self._trace.format
        return self._trace.logic(lambda bits: bits ^ fmt.sign_bit, self._trace.floats(self), fmt)

    def __abs__(self) -> "Term":
        return self._trace.logic(lambda bits: bits[:-1], self._trace.floats(self), self._trace.format)

    def __lt__(self, other: "Term | float") -> "Term":
        return self._compare(other, lambda order: order.less, signalling=True)

    def __le__(self, other: "Term | float") -> "Term":
        return self._compare(other, lambda order: order.less | order.equal, signalling=True)

    def __gt__(self, other: "Term | float") -> "Term":
        return self._compare(other, lambda order: order.greater, signalling=True)

    def __ge__(self, other: "Term | float") -> "Term":
        return self._compare(other, lambda order: order.greater | order.equal, signalling=True)

    def __eq__(self, other: Any) -> "Term":  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._compare(other, lambda order: order.equal, signalling=False)

    def __ne__(self, other: Any) -> "Term":  # pyright: ignore[reportIncompatibleMethodOverride]
        return ~(self == other)

    def __and__(self, other: "Term") -> "Term":
        return self._trace.logic(lambda a, b: a & b, [_condition(self), _condition(other)], 1)

    def __or__(self, other: "Term") -> "Term":
        return self._trace.logic(lambda a, b: a | b, [_condition(self), _condition(other)], 1)

    def __invert__(self) -> "Term":
        return self._trace.logic(lambda bit: ~bit, [_condition(self)], 1)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the hardware runs; choose between terms with select()")

    def _apply(self, operation: Callable[..., Outcome], *operands: "Term | float", **options: Any) -> "Term":
        return self._trace.unit(operation, self._trace.floats(*operands), **options)

    def _compare(self, other: "Term | float", holds: Callable[[Any], Any], *, signalling: bool) -> "Term":
        order = self._apply(arithmetic.compare, self, other, signalling=signalling)
        return self._trace.logic(lambda bits: holds(ORDER(bits)), [order.timed], 1)


def select(condition: Term, if_true: Term | float, if_false: Term | float) -> Term:
    """`if_true` or `if_false`, by the one-bit `condition`. Both are computed, and both raise their flags."""
    chosen = _condition(condition)
    trace, s = condition._trace, condition._trace.stages
    first, second = trace.floats(if_true, if_false)
    s.start_after(chosen, first, second)
    return Term(trace, s.register(Mux(chosen.now, first.now, second.now), trace.format, name="selected"))


def _condition(term: Term) -> Timed:
    if not isinstance(term, Term) or len(term.timed) != 1:
        raise TypeError("a condition must be a one-bit term, such as a comparison of terms")
    return term.timed

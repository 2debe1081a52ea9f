"""A pair's energy and force in floating point, rounded to fixed point for the sums."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, signed

from ...arith.floating import FloatFormat
from ...arith.floating.formula import Term, Trace
from ...pipeline import Stages, Timed
from ..floating_point import lennard_jones
from .config import Precision
from .fixed_point import Parameter


def pair_terms(
    s: Stages, precision: Precision, apart: Sequence[Timed], parameter: Parameter, fmt: FloatFormat
) -> dict[str, Any]:
    trace = Trace(s, fmt)

    def given(name: str, beside: Term) -> Term:
        s.start_after(beside.timed)
        return Term(trace, s.wire(parameter(name).now, fmt, name=name))

    x, y, z = (Term(trace, each).to_float(fraction_bits=precision.position_fraction) for each in apart)
    r2 = x * x + y * y + z * z
    inside = r2 < given("cutoff", r2)
    terms = lennard_jones(r2, given("epsilon", r2), given("sigma", r2))

    # With one bit to spare, the top two differ if a term is too large, infinite or NaN.
    energy = terms["energy"] - given("shift", terms["energy"])
    wide = [energy.to_fixed(signed(precision.energy_bits + 1), fraction_bits=precision.energy_fraction)]
    for distance in (x, y, z):
        force = terms["force"] * distance
        wide.append(force.to_fixed(signed(precision.force_bits + 1), fraction_bits=precision.force_fraction))
    s.start_after(*(each.timed for each in wide))
    too_close = s.wire(Cat(each.timed.now[-1] ^ each.timed.now[-2] for each in wide).any())
    energy, *forces = (s.wire(each.timed.now[:-1].as_signed(), name="term") for each in wide)
    return {"inside": inside.timed, "too_close": too_close, "energy": energy, "forces": forces}

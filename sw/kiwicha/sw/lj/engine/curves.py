"""Pair potentials as the words of a table pipeline. The C library fits them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj.table import TableShape

from ..c import native
from ..c.engine import table_fields

Array = NDArray[Any]
_serial_numbers = itertools.count(1)


class Curve(Protocol):
    """A pair potential. It must be hashable, and equal curves share their rows."""

    @property
    def cutoff(self) -> float: ...

    @property
    def inner(self) -> float:
        """A pair that is closer is too close."""
        ...

    def energy(self, r: Array, /) -> Array: ...

    def force(self, r: Array, /) -> Array:
        """-dU/dr."""
        ...


class NativeCurves:
    """`array` has a `kiwicha_lj_curve` for each curve. `None` does not interact.

    Its pairs still count, up to its entry in `cutoffs`. No exception can pass through C, so call `check`
    after C has used the curves.
    """

    def __init__(self, curves: Sequence[Curve | None], cutoffs: Sequence[float] | None = None) -> None:
        self._raised: list[BaseException] = []
        self._members = {curve: self._described(curve) for curve in set(curves) if curve is not None}
        members = [
            {"cutoff": 0 if cutoffs is None else cutoffs[at]} if curve is None else self._members[curve]
            for at, curve in enumerate(curves)
        ]
        self.array = native.ffi().new("kiwicha_lj_curve[]", members)

    def _described(self, curve: Curve) -> dict[str, Any]:
        ffi, raised = native.ffi(), self._raised

        def evaluate(_context: Any, count: int, *arrays: Any) -> None:
            r, energy, force = (np.frombuffer(ffi.buffer(each, 8 * count)) for each in arrays)
            # The fitter looks far into a core, and stops where values are no longer finite.
            with np.errstate(all="ignore"):
                energy[:], force[:] = curve.energy(r.copy()), curve.force(r.copy())

        function = ffi.callback(
            "kiwicha_lj_function",
            evaluate,
            onerror=lambda _type, error, traceback: raised.append(error.with_traceback(traceback)),
        )
        name = ffi.new("char[]", str(curve).encode("ascii", "replace"))
        # C knows a curve by its addresses, and a callback's may be used again.
        context = ffi.cast("void *", next(_serial_numbers))
        return {
            "cutoff": curve.cutoff,
            "inner": curve.inner,
            "function": function,
            "context": context,
            "name": name,
        }

    def check(self) -> None:
        """Raise what a curve raised."""
        if self._raised:
            error = self._raised[0]
            self._raised.clear()
            raise error


@dataclass(frozen=True)
class Fit:
    """Tables for a `TablePipeline`."""

    writes: NDArray[np.uint64]
    """The address and the word of each write. The address is `index`, with `part` above it."""
    energy_unit: float
    floors: NDArray[np.float64]
    """For each table, the distance below which a pair is too close."""
    error: float
    """The largest RMS error of an octave, relative to the force."""


def fit(shape: TableShape, curves: Sequence[Curve | None], reach: float, force_unit: float) -> Fit:
    """One table for each curve, with `reach` as the unit of length. `None` leaves a table unused."""
    library, given, report = native.library(), NativeCurves(curves), native.new_report()
    fitted = native.ffi().gc(native.ffi().new("kiwicha_lj_fitted *"), library.kiwicha_lj_free_fit)
    sizes = native.new("lj_table_shape", **table_fields(shape))
    status = library.kiwicha_lj_fit(sizes, given.array, len(curves), reach, force_unit, fitted, report)
    given.check()
    if status:
        raise native.refusal(report)
    floors = native.view(fitted.floors[0 : len(curves)], np.float64).copy()
    return Fit(writes_of(fitted), fitted.energy_unit, floors, fitted.error)


def writes_of(fitted: Any) -> NDArray[np.uint64]:
    """Those of a `kiwicha_lj_fitted`, copied."""
    return native.view(fitted.writes[0 : fitted.count], np.uint64).reshape(-1, 2).copy()

"""A list of primitives, and the layouts that follow from it."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from amaranth import Shape, signed
from amaranth.lib.data import StructLayout

from ...config import InputError
from .activation import ActivationPrimitive
from .custom_relu import CustomReluPrimitive
from .norm import NormPrimitive
from .pool import PoolPrimitive
from .primitive import KNOWN, SWITCH, Primitive
from .residual import ResidualPrimitive
from .table import TablePrimitive
from .widths import BIAS_BITS

Kind = type[Primitive]
Primitives = str | Iterable[str | Kind]
"""Names between commas, or names and classes. `+name` adds to ours, and `-name` takes from them."""

OURS: tuple[Kind, ...] = (
    ActivationPrimitive,
    NormPrimitive,
    ResidualPrimitive,
    CustomReluPrimitive,
    TablePrimitive,
    PoolPrimitive,
)
DEFAULT_PRIMITIVES = ",".join(kind.name for kind in OURS)


class UnknownPrimitiveError(InputError):
    """No class of this name has been defined."""


def find_primitive(name: str) -> Kind:
    if name not in KNOWN:
        raise UnknownPrimitiveError(
            f"the primitive {name!r} is not known; import its class first, "
            "or on the command line add --set primitives=+FILE.py:CLASS"
        )
    return KNOWN[name]


def _entries(primitives: Primitives) -> list[str]:
    if isinstance(primitives, str):
        return [entry.strip() for entry in primitives.split(",")]
    entries = list(primitives) if isinstance(primitives, Iterable) else [primitives]
    for entry in entries:
        if not (isinstance(entry, str) or (entry in KNOWN.values())):
            raise InputError(
                f"primitives must hold names, or subclasses of Primitive with one, not {entry!r}"
            )
    # A class of the user's own can only be meant as an addition.
    return [e if isinstance(e, str) else e.name if e.is_ours() else f"+{e.name}" for e in entries]


def chain(primitives: Primitives) -> tuple[Kind, ...]:
    """The classes, in the order that a value meets them. This imports nothing."""
    entries = _entries(primitives)
    only_changes = all(entry.startswith(("+", "-")) for entry in entries)
    chosen = dict.fromkeys(OURS if only_changes else ())
    for entry in entries:
        kind = find_primitive(entry.lstrip("+-"))
        if entry.startswith("-"):
            chosen.pop(kind, None)
        else:
            chosen[kind] = None
    if missing := [kind.name for kind in OURS if kind.switches == () and kind not in chosen]:
        raise InputError(
            f"primitives lacks {missing[0]!r}, which every layer needs; write +NAME to add to ours"
        )
    *ours, pool = (kind for kind in OURS if kind in chosen)
    return (*ours, *(kind for kind in chosen if kind not in OURS), pool)


def primitive_names(primitives: Primitives) -> str:
    """The one way to write this list, as a configuration holds it."""
    return ",".join(kind.name for kind in chain(primitives))


def import_primitives(typed: str) -> str:
    """`primitive_names` of what a user typed, where `FILE.py:CLASS` and `MODULE:CLASS` are imported.

    That runs code, so it is never given text from a file.
    """
    return primitive_names([_import(entry) if ":" in entry else entry for entry in _entries(typed)])


def _import(entry: str) -> Kind:
    place, _, name = entry.removeprefix("+").rpartition(":")
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:  # whatever the user's code raises
        raise InputError(f"cannot import the primitive {name!r} from {place}: {error}") from error
    kind: Any = getattr(module, name, None)
    if kind not in KNOWN.values():
        raise InputError(f"{place} has no subclass of Primitive called {name!r}, with a `name` of its own")
    return kind


def _import_file(path: Path) -> Any:
    spec: Any = importlib.util.spec_from_file_location(f"kiwicha_primitive_{path.stem}", path.absolute())
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def key(kind: Kind, field: str) -> str:
    """What layouts and layers call a field. A user's primitive puts its name first, so that none clash."""
    return field if kind.is_ours() else f"{kind.name}.{field}"


def own_settings(kind: Kind) -> dict[str, Any]:
    """A primitive's settings, with the switch that the Xbar may add."""
    return {**({SWITCH: 1} if kind.switches is None else {}), **kind.settings}


def settings_layout(primitives: Primitives = DEFAULT_PRIMITIVES) -> StructLayout:
    """What a layer sets once. At zero, a primitive that can be bypassed is."""
    kinds = chain(primitives)
    return StructLayout(
        {key(kind, name): shape for kind in kinds for name, shape in own_settings(kind).items()}
    )


def coefficient_layout(primitives: Primitives = DEFAULT_PRIMITIVES) -> StructLayout:
    """What a layer sets for each channel."""
    kinds = chain(primitives)
    theirs = {key(kind, name): shape for kind in kinds for name, shape in kind.coefficients.items()}
    return StructLayout({"bias": signed(BIAS_BITS), **theirs})


def coefficient_bits(primitives: Primitives = DEFAULT_PRIMITIVES) -> int:
    """Of one channel's entry in memory: `coefficient_layout`, padded to a power of two."""
    return 1 << (coefficient_layout(primitives).size - 1).bit_length()


def describe_primitives(primitives: Primitives) -> str:
    """All that a program's bits assume of the primitives, for a fingerprint."""
    fields = [*settings_layout(primitives), *coefficient_layout(primitives)]
    return " ".join([primitive_names(primitives), *(f"{name}:{Shape.cast(at.shape)}" for name, at in fields)])

"""A list of primitives, and the layouts that follow from it."""

from collections.abc import Iterable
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


def is_primitive(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Primitive) and "name" in vars(kind)


def _entry(given: Any) -> str:
    if isinstance(given, str):
        return given.strip()
    if not is_primitive(given):
        raise InputError(f"primitives must hold names, or subclasses of Primitive with one, not {given!r}")
    # Of several classes with one name, as a notebook makes, this is the one that is meant.
    KNOWN[given.name] = given
    return given.name if given.is_ours() else f"+{given.name}"


def list_entries(primitives: Primitives) -> list[str]:
    """Each as `name`, `+name` or `-name`. A class of the user's can only be meant as an addition."""
    if isinstance(primitives, str):
        primitives = primitives.split(",")
    return [_entry(each) for each in (primitives if isinstance(primitives, Iterable) else [primitives])]


def chain(primitives: Primitives) -> tuple[Kind, ...]:
    """The classes, in the order that a value meets them. This imports nothing."""
    entries = list_entries(primitives)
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


def key(kind: Kind, field: str) -> str:
    """What layouts and layers call a field. A user's primitive puts its name first, so that none clash."""
    return field if kind.is_ours() else f"{kind.name}.{field}"


def own_settings(kind: Kind) -> dict[str, Any]:
    """A primitive's settings, with the switch that the Xbar may add."""
    return {**({SWITCH: 1} if kind.switches is None else {}), **kind.settings}


def settings_layout(primitives: Primitives = DEFAULT_PRIMITIVES) -> StructLayout:
    """What a layer sets once for these `primitives`. At zero, a primitive that can be bypassed is."""
    kinds = chain(primitives)
    return StructLayout(
        {key(kind, name): shape for kind in kinds for name, shape in own_settings(kind).items()}
    )


def coefficient_layout(primitives: Primitives = DEFAULT_PRIMITIVES) -> StructLayout:
    """What a layer sets in each channel for these `primitives`."""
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

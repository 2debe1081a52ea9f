"""A whole chain of primitives in numpy."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .chain import Kind, key, own_settings
from .lane import apply_reference, is_on
from .primitive import Array, Sample

Gather = Callable[[Array, np.ufunc], Array]


def own_fields(kind: Kind, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A layer's `fields` under the names that one primitive knows. A setting that is left out is 0."""
    settings = {name: int(fields.get(key(kind, name), 0)) for name in own_settings(kind)}
    coefficients = {name: np.asarray(fields.get(key(kind, name), 0), np.int64) for name in kind.coefficients}
    return {**fields, **settings, **coefficients}


def acting(kinds: tuple[Kind, ...], fields: Mapping[str, Any]) -> Iterator[Kind]:
    """Those that are not bypassed."""
    return (kind for kind in kinds if is_on(kind(), own_fields(kind, fields)))


def run_chain(kinds: tuple[Kind, ...], totals: Array, fields: Mapping[str, Any], bits: int) -> Sample[Array]:
    """What the primitives make of sums that have their bias, as activations of `bits` bits."""
    none = np.zeros(totals.shape, bool)
    x = Sample(totals, none, none)
    del totals
    for kind in kinds:
        x = apply_reference(kind(activation_bits=bits), x, own_fields(kind, fields))
    return x


def gather_in_turns(first: Array, last: Array, interleave: int) -> Gather:
    """For a stream in which `interleave` pools take turns: gives each pool as it stands at a `last`."""

    def gather(members: Array, combine: np.ufunc) -> Array:
        pools = members.copy()
        for at in range(interleave, len(pools)):
            if not first[at]:
                pools[at] = combine(pools[at - interleave], members[at])
        return pools[np.asarray(last, bool)]

    return gather

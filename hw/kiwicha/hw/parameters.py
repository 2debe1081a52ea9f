"""Checks of parameters and settings. Each error quotes the bad value."""

import numbers
from collections.abc import Sequence
from itertools import pairwise
from typing import Any


class InputError(ValueError):
    """Refused input. The message names the file, node, atom or field, and what to do."""


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << power for power in range(least.bit_length() - 1, most.bit_length())]


def require(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> None:
    """Refuse what is not a number from `low` to `high`."""
    kind: Any = numbers.Integral if whole else numbers.Real
    if not isinstance(value, kind) or isinstance(value, bool) or not low <= value <= high:
        what = "whole number" if whole else "number"
        raise InputError(f"{name} must be a {what} from {low:.10g} to {high:.10g}, not {value!r:.80}")


def require_among(name: str, value: Any, allowed: Sequence[Any]) -> None:
    """Refuse what is not among `allowed` and of their very type: `True` or `1.0` is no size of hardware."""
    if not (allowed and type(value) is type(allowed[0]) and value in allowed):
        raise InputError(f"{name} must be {_in_words(allowed)}, not {value!r}")


def _in_words(allowed: Sequence[Any]) -> str:
    if isinstance(allowed, range) and allowed.step == 1:
        return f"a whole number from {allowed.start} to {allowed.stop - 1}"
    if len(allowed) > 8 and all(later == 2 * each for each, later in pairwise(allowed)):
        return f"a power of two from {allowed[0]} to {allowed[-1]}"
    return f"one of {', '.join(map(str, allowed))}"


def require_whole(name: str, value: Any, least: int, most: int) -> None:
    require_among(name, value, range(least, most + 1))


def require_divisor(name: str, value: Any, whole_name: str, whole: int) -> None:
    if type(value) is not int or value < 1 or whole % value:
        raise InputError(f"{name} must divide {whole_name}={whole}, which {value!r} does not")

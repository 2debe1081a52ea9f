"""Checks of the plain parameters of a block."""

from typing import Any

from .config import InputError


def require_whole(name: str, value: Any, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def require_power_of_two(name: str, value: Any, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most or value & value - 1:
        raise InputError(f"{name} must be a power of two from {least} to {most}, not {value!r}")


def require_divisor(name: str, value: Any, whole_name: str, whole: int) -> None:
    if type(value) is not int or value < 1 or whole % value:
        raise InputError(f"{name} must divide {whole_name}={whole}, which {value!r} does not")

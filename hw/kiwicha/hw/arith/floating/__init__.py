"""Pipelined IEEE 754 arithmetic for any exponent and significand width, one result a cycle."""

from .format import Flag, FloatFormat, bfloat16, binary16, binary32, binary64
from .formula import Formula, Term, select
from .units import Adder, Comparator, Divider, FromFixed, Multiplier, SquareRoot, Subtractor, ToFixed

__all__ = [
    "Adder",
    "Comparator",
    "Divider",
    "Flag",
    "FloatFormat",
    "Formula",
    "FromFixed",
    "Multiplier",
    "SquareRoot",
    "Subtractor",
    "ToFixed",
    "bfloat16",
    "binary16",
    "binary32",
    "binary64",
    "select",
]

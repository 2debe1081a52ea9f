"""What `lj-md` keeps in memory, and the numbers that its blocks and its driver share.

Memory is words of 64 bits. A bank of atoms has two planes: three `MOTION` words for each atom, and then a
`LABEL` word for each.
"""

from amaranth import signed
from amaranth.lib import data

from ..table import TableShape

WORD_BITS = 64
WORD_ADDRESS_BITS = 29
POINT = TableShape.position_fraction
"""A position has this many bits below the longest cutoff."""
POSITION_BITS, MOMENTUM_BITS, IMAGE_BITS, NUMBER_BITS = 31, 31, 15, 18
FORCE_BITS, SUM_BITS, TOTAL_BITS = 28, 32, 56
TABLES = 4
"""Curves that are loaded at once. More take turns, with a pass for each set."""
TABLE_SHAPE = TableShape(tables=TABLES, rows=512, force_bits=FORCE_BITS, distance_bits=POINT + 1)
"""The same in every configuration, since the rows that a curve gets decide its bits."""

MOTION = data.StructLayout({"position": POSITION_BITS, "momentum": signed(MOMENTUM_BITS), "species": 2})
"""One axis of an atom, and a third of its species. A force of 1 gives a momentum of 1 in half a step."""
LABEL_PART = data.StructLayout({"image": signed(IMAGE_BITS), "number": NUMBER_BITS // 3})
"""How often a lattice vector has been taken from the position, and a third of the atom's number."""
LABEL = data.ArrayLayout(LABEL_PART, 3)
VECTOR = data.ArrayLayout(POSITION_BITS, 3)

CELL_BITS, CELL_FRACTION = 14, 12
SEGMENT_BITS = 7
"""Of the cells in a segment, which is a run of them along the grid's first axis."""
BOUNDARY_BITS = 10
"""The chip holds this many boundaries. A segment has one more than it has cells."""
PARTNER_BITS = 9
"""And this many partners."""
HOME_BITS = 9
"""And this many home atoms, on their way to the filters, the lanes or the integrator."""
CORNER = data.ArrayLayout(4, 3)
"""A cell's place along each axis, modulo 16."""

LOAD = data.StructLayout({"cell": CELL_BITS, "cells": SEGMENT_BITS, "owned": 1, "corner": CORNER})
"""Put a segment on the chip. One that is not `owned` is a copy, which only acts on others."""
PARTNER = data.StructLayout(
    {"shift": VECTOR, "boundary": BOUNDARY_BITS, "cells": SEGMENT_BITS, "offset": signed(9)}
    | dict.fromkeys(("new_shift", "meets_itself", "repeats", "ends_group", "ends_segment"), 1)
)
"""The segment whose first `boundary` this is meets the home atoms, which are moved by `shift`.

A home atom in the cell c of its own segment meets `span` cells from ``c + offset`` on, and in them the atoms
that were loaded after it. A list that `repeats` serves each group of the home segment in turn. A list too
long for that is written out once for each group that there can be.
"""
INSTRUCTION = data.StructLayout(
    {"loads": 1, "operands": data.UnionLayout({"load": LOAD, "partner": PARTNER})}
)

PAIR_PART, DRIFT_PART, NOISE_PART, AXIS_PART = range(4, 8)
"""Parameters are the tables' `WRITE`, with four more parts."""
PAIR = data.StructLayout({"table": range(TABLES), "acts": 1})
"""At the index ``first * species + second``."""
COEFFICIENT = data.StructLayout({"size": 36, "negative": 1})
AXIS = data.StructLayout(
    {"across": data.ArrayLayout(COEFFICIENT, 3), "vector": VECTOR, "offset": 28}
    | {"cells": CELL_BITS + 1, "stride": CELL_BITS + 1, "margin": CELL_FRACTION + 2, "periodic": 1}
)
"""One axis of the grid of cells. `Binner` says what the fields mean."""
AXIS_FIELDS = 16
"""A field's index is its own number, counting a vector as three, and this many for each earlier axis."""

KINETIC, ENERGY, DIAGONAL, SHEAR = range(4)
"""Totals, each in three parts. The virial's are xx, yy, zz and xy, yz, zx."""

RUN = data.StructLayout({"first": NUMBER_BITS + 1, "count": NUMBER_BITS + 1})
"""Of atoms in a bank, or of instructions."""
ELEMENT = data.StructLayout(
    {"turn": 3, "position": POSITION_BITS, "momentum": signed(MOMENTUM_BITS), "species": 2}
    | {"image": signed(IMAGE_BITS), "number": NUMBER_BITS // 3, "corner": 4, "index": NUMBER_BITS}
)
"""One axis of an atom. The three come in successive cycles, and `turn` has that axis's bit set, or none."""

PASS = data.StructLayout(
    dict.fromkeys(("configures", "counts", "sorts", "pairs", "moves", "weighs", "at_end"), 1)
    | dict.fromkeys(("from_chip", "to_chip", "to_memory", "reads_labels", "writes_labels", "knows_cells"), 1)
    | {"measures": 2, "kicks": 2, "step": 32}
)
"""One sweep: over the parameters if it `configures`, or else over all atoms.

A pass that finds `pairs` either `measures` a total or gives `kicks` half kicks. One that `weighs` sums the
kinetic energy. One that `knows_cells` skips the program's loads, since the chip still has their boundaries.
"""

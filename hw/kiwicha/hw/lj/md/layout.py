"""What `lj-md` keeps in memory, and what passes between its blocks.

Memory is cut into pages of 32 records of 128 bits. A block of 32 atoms is three pages, one for each plane:
positions, momenta and images. A cell is a few blocks, and an array is as many as its atoms fill.
"""

from amaranth import signed
from amaranth.lib import data

RECORD_BITS = 128
PAGE_SHIFT = 9
PAGE_BITS = 32 - PAGE_SHIFT
POSITIONS, MOMENTA, IMAGES = PLANES = range(3)
COUNT_BITS = 9
"""Of the atoms in a cell."""
DEEPEST = 15

POSITION_BITS, MOMENTUM_BITS, IMAGE_BITS, NUMBER_BITS = 35, 42, 32, 18
POSITION = data.StructLayout(
    {"axes": data.ArrayLayout(POSITION_BITS, 3), "species": 5, "number": NUMBER_BITS}
)
"""In steps of 2**-26 cutoffs. `number` is the atom's place in the host's arrays."""
MOMENTUM = data.ArrayLayout(signed(MOMENTUM_BITS), 3)
"""One unit is what one unit of force gives in half a step, so a kick is an exact addition."""
IMAGE = data.ArrayLayout(signed(IMAGE_BITS), 3)
"""How often each lattice vector has been taken from the position."""

SLOT_BITS, CELL_BITS, SPANS = 9, 14, 5
SLOTS_AHEAD = 2**SLOT_BITS - 16
"""The most slots that may be loaded and not retired."""
CORNER = data.ArrayLayout(2, 3)
"""A cell's place along each axis, modulo 4."""
SHIFT = data.ArrayLayout(34, 3)
LOAD = data.StructLayout({"completes": 1, "corner": CORNER, "cell": CELL_BITS, "shift": SHIFT})
"""Put a copy of a cell's atoms, moved by `shift`, into the next slot. A cell's last copy `completes` it."""
PAIR = data.ArrayLayout(SLOT_BITS, 2 * (1 + SPANS))
"""A first and an end slot for the home atoms, and then for each span whose later atoms they meet."""
INSTRUCTION = data.StructLayout(
    {"loads": 1, "retire": 4, "operands": data.UnionLayout({"load": LOAD, "pair": PAIR})}
)
"""A load or a pairing, after which the `retire` oldest slots are retired. All zeros does nothing."""

RUN = data.StructLayout({"page": PAGE_BITS, "count": NUMBER_BITS + 1, "completes": 1, "corner": CORNER})
"""Atoms to update, in the blocks from `page` on. Unless it `completes` them, only momenta change."""
COPY = data.StructLayout({"page": PAGE_BITS, "count": COUNT_BITS, "shift": SHIFT})
"""Atoms to load into the force array."""
REQUEST = data.StructLayout({"page": PAGE_BITS, "count": 6, "tag": 3})
"""The first `count` records of a page. `tag` is a plane to update, or one of the two below."""
FOR_LOADER, FOR_PROGRAM = 3, 4
RECORD = data.StructLayout({"data": RECORD_BITS, "tag": 3, "last": 1})

PLACE = data.StructLayout({"page": PAGE_BITS, "slot": 5, "completes": 1, "ends_block": 1})
"""Where an atom lies. `ends_block` marks the last atom of the block that it was read from."""
ELEMENT = data.StructLayout(
    {"turn": 3, "position": POSITION_BITS, "momentum": signed(MOMENTUM_BITS), "image": signed(IMAGE_BITS)}
    | {"corner": 2, "species": 5, "number": NUMBER_BITS, "place": PLACE}
)
"""One axis of an atom. The three come in successive cycles, and `turn` has that axis's bit set, or none."""

PASS = data.StructLayout(
    {"forces": 1, "from_array": 1, "to_cells": 1, "to_array": 1, "kicks": 2, "moves": 1, "step": 32}
)
"""One sweep over all atoms. It computes `forces` and gives `kicks` half kicks, or else it sorts them."""

COEFFICIENT = data.StructLayout({"size": 36, "negative": 1})
AXIS = data.StructLayout(
    {"across": data.ArrayLayout(COEFFICIENT, 3), "vector": data.ArrayLayout(POSITION_BITS, 3)}
    | {"offset": 28, "cells": CELL_BITS + 1, "stride": CELL_BITS + 1, "margin": 12, "periodic": 1}
)
"""One axis of the grid of cells. `Binner` says what the fields mean."""
CELL_FRACTION = 12

DRIFT_WORD, NOISE_WORD, AXIS_WORD = 5, 6, 7
"""Parameters beyond the engine's five: two for each species, and the fields of each `AXIS`."""

"""Which LUTs and flip-flops of a packed netlist must stay together, and which may share a tile.

A tile has 16 slots: a LUT and its flip-flop, eight times. Four slots are a slice.
"""

from collections.abc import Iterator, Sequence

from ..netlist import Cell, connections

TILE_SLOTS = 16
IN_SLICES = ("TRELLIS_COMB", "TRELLIS_FF", "TRELLIS_RAMW")
# nextpnr makes seven cells of a LUT RAM. Its write port takes the third slice, flip-flops and all.
_RAM_SLOTS = {f"DPRAM_COMB{bit}": 2 * bit for bit in range(4)}
_RAM_SLOTS |= {"RAMW_BLOCK0": 8, "RAMW_SLICE": 9, "RAMW_BLOCK1": 10}


def _net(cell: Cell, port: str) -> object:
    return next(iter(cell["connections"].get(port, ())), None)


def groups(names: Sequence[str], cells: Sequence[Cell]) -> Iterator[dict[int, int]]:
    """The cells of each LUT RAM, carry chain, LUT and lone flip-flop, by their slots from the first."""
    drivers, sinks = connections(cells)

    def reader(cell: int, output: str, port: str) -> int | None:
        pins = sinks.get(_net(cells[cell], output), ())  # pyright: ignore[reportArgumentType, reportCallIssue]
        found = (pin.cell for pin in pins if pin.port == port and cells[pin.cell]["type"] in IN_SLICES)
        return next(found, None)

    def with_flip_flops(luts: dict[int, int]) -> dict[int, int]:
        return luts | {at + 1: ff for at, lut in luts.items() if (ff := reader(lut, "F", "DI")) is not None}

    rams: dict[str, dict[int, int]] = {}
    for index, (name, cell) in enumerate(zip(names, cells, strict=True)):
        whole, _, part = name.rpartition("$")
        if part in _RAM_SLOTS:
            rams.setdefault(whole, {})[_RAM_SLOTS[part]] = index
        elif cell["type"] == "TRELLIS_FF" and _net(cell, "DI") is None:
            yield {0: index}
        elif cell["type"] == "TRELLIS_COMB" and _net(cell, "FCI") not in drivers:
            chain = [index]
            while (following := reader(chain[-1], "FCO", "FCI")) is not None:
                chain.append(following)
            yield with_flip_flops({2 * at: lut for at, lut in enumerate(chain)})
    yield from map(with_flip_flops, rams.values())


def controls(cell: Cell) -> tuple[object, object]:
    """What the flip-flops of a tile must have in common, and those of a slice. `None` goes with anything."""
    if cell["type"] != "TRELLIS_FF":
        return None, "write port" if cell["type"] == "TRELLIS_RAMW" else None
    setting = cell["parameters"].get
    in_tile = _net(cell, "CLK"), _net(cell, "LSR"), setting("CLKMUX"), setting("LSRMUX")
    return (*in_tile, setting("SRMODE") == "ASYNC"), (_net(cell, "CE"), setting("CEMUX"), setting("GSR"))


def site_name(cell: Cell, x: int, y: int, slot: int) -> str:
    """nextpnr's name for the place of `cell` in this slot of a tile."""
    half = slot // 2 % 2
    kind = {"TRELLIS_COMB": f"K{half}", "TRELLIS_FF": f"FF{half}", "TRELLIS_RAMW": "RAMW"}[cell["type"]]
    return f"X{x}/Y{y}/SLICE{'ABCD'[slot // 4]}.{kind}"

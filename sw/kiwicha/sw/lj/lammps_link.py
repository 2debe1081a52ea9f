"""What each step exchanges with LAMMPS, through its C library.

Its Python module looks up types and sizes in every call, which would take a tenth of a step of water.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BOX = {"boxlo": 3, "boxhi": 3, "xy": 1, "xz": 1, "yz": 1}
_COLUMNS = {"type": np.dtype(np.intc), "q": np.dtype(float)}


class LammpsLink:
    def __init__(self, lmp: Any, fix_id: str) -> None:
        self._lmp, self._fix_id = lmp, fix_id.encode()
        self._extract_atom, extract = (addresses(lmp, name) for name in ("atom", "global"))
        # These stay where they are for as long as LAMMPS lives.
        self._bonds = lmp.c_bigint.from_address(extract(lmp.lmp, b"nbonds"))
        self._box = [
            (ctypes.c_double * size).from_address(extract(lmp.lmp, name.encode()))
            for name, size in _BOX.items()
        ]

    @property
    def bonds(self) -> int:
        return self._bonds.value

    @property
    def cell(self) -> list[list[float]]:
        low, high, (xy,), (xz,), (yz,) = self._box
        return [[high[0] - low[0], 0, 0], [xy, high[1] - low[1], 0], [xz, yz, high[2] - low[2]]]

    def column(self, name: str, count: int) -> bytes:
        """A copy, which `array` reads."""
        address = self._extract_atom(self._lmp.lmp, name.encode())
        return ctypes.string_at(address, count * _COLUMNS[name].itemsize)

    @staticmethod
    def array(name: str, column: bytes) -> NDArray[Any]:
        return np.frombuffer(column, _COLUMNS[name])

    def give(self, energy: float, virial: list[list[float]], tail_virial: float) -> None:
        (xx, xy, xz), (_, yy, yz), (_, _, zz) = virial
        tail, lib, handle = tail_virial / 3, self._lmp.lib, self._lmp.lmp
        lib.lammps_fix_external_set_energy_global(handle, self._fix_id, energy)
        six = (ctypes.c_double * 6)(xx + tail, yy + tail, zz + tail, xy, xz, yz)
        lib.lammps_fix_external_set_virial_global(handle, self._fix_id, six)


def addresses(lmp: Any, kind: str) -> Any:
    """`lammps_extract_KIND`, as a function that returns an address."""
    extract = lmp.lib[f"lammps_extract_{kind}"]
    extract.argtypes, extract.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
    return extract

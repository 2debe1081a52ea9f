"""FPGA parts, and what each holds."""

import dataclasses
import re
from dataclasses import dataclass

from kiwicha.hw.config import InputError

DEFAULT_PART = "LFE5UM5G-85F-8"
_WORDS = {"dsps": "DSP blocks", "brams": "block RAMs", "luts": "LUTs", "ffs": "flip-flops"}


@dataclass(frozen=True)
class Resources:
    """`luts` counts carry and distributed-RAM cells too.

    A DSP block is an ECP5's MULT18X18D, a DSP48E2, or one of a Cyclone V's 18 x 18 multipliers. A block
    RAM is a DP16KD, a RAMB18 (half a RAMB36), or an M10K.
    """

    luts: int
    ffs: int
    dsps: int
    brams: int


@dataclass(frozen=True)
class Part:
    name: str
    family: str
    """`ecp5`, `ultrascale+` or `cyclonev`."""
    capacity: Resources
    nextpnr_options: tuple[str, ...] = ()
    """Empty for a part that the open tools cannot route."""

    def shares(self, needed: Resources) -> dict[str, float]:
        """The share of each resource that `needed` takes."""
        return {key: getattr(needed, key) / getattr(self.capacity, key) for key in _WORDS}

    def shortage(self, needed: Resources) -> str:
        """What `needed` has too much of, in words, or nothing if it fits."""
        wanted, room = dataclasses.asdict(needed), dataclasses.asdict(self.capacity)
        return ", and ".join(
            f"{wanted[key]:,} {word}, where the {self.name} has {room[key]:,}"
            for key, word in _WORDS.items()
            if wanted[key] > room[key]
        )


_ECP5_SIZES = {
    "25": Resources(24_288, 24_288, 28, 56),
    "45": Resources(43_848, 43_848, 72, 108),
    "85": Resources(83_640, 83_640, 156, 208),
}
_OTHERS = {
    "XCZU3EG": ("ultrascale+", Resources(70_560, 141_120, 360, 432)),
    "XCZU9EG": ("ultrascale+", Resources(274_080, 548_160, 2520, 1824)),
    "5CSEBA6": ("cyclonev", Resources(83_820, 166_036, 224, 553)),
}


def find_part(name: str) -> Part:
    """An ECP5 such as `LFE5U-45F-6`, or `XCZU3EG`, `XCZU9EG` or `5CSEBA6`."""
    plain = name.upper()
    if plain in _OTHERS:
        return Part(plain, *_OTHERS[plain])
    found = re.fullmatch(r"LFE5(U|UM|UM5G)-(25|45|85)F(?:-([678]))?", plain)
    if not found or (found[1] == "UM5G" and found[3] not in (None, "8")):
        raise InputError(
            f"there is no part {name!r}; choose an ECP5 of 25F, 45F or 85F such as {DEFAULT_PART} "
            f"or LFE5U-45F-6, or one of {', '.join(_OTHERS)}"
        )
    kind, size, speed = found[1], found[2], found[3] or ("8" if found[1] == "UM5G" else "6")
    device = f"--{size}k" if kind == "U" else f"--{kind.lower()}-{size}k"
    return Part(f"LFE5{kind}-{size}F-{speed}", "ecp5", _ECP5_SIZES[size], (device, "--speed", speed))

"""Latency and resources of the accelerator's public blocks, each alone, as Yosys maps them for an ECP5."""

import dataclasses

from kiwicha.cli.common import print_table
from kiwicha.hw.dla import FilterBuffers, PEArray, StreamBuffer
from kiwicha.sw.flow import emit, find_part, tools
from kiwicha.sw.flow.ecp5.mapping import map_ecp5
from kiwicha.sw.flow.parts import DEFAULT_PART

STAGGERED = {"lanes": 4, "stages": 8, "staggered": True}
CASES = (
    (StreamBuffer, {}),
    (FilterBuffers, {}),
    (PEArray, STAGGERED),
    (PEArray, STAGGERED | {"pes": 16, "winograd": True}),
    (PEArray, STAGGERED | {"pes": 16, "winograd": True, "minimal_filtering": True}),
)


def main() -> None:
    rows = []
    for kind, options in CASES:
        block = kind(**options)
        design, name = emit(block), f"{kind.__name__}({', '.join(f'{k}={v}' for k, v in options.items())})"
        with tools.work_folder(None) as work:
            (work / "block.v").write_text(design.text)
            used = map_ecp5(work, design.name, ["block.v"], find_part(DEFAULT_PART), name)
        rows.append((name, block.latency, *dataclasses.astuple(used)))
    print_table(("block", "latency", "LUTs", "FFs", "DSP", "RAM"), rows)


if __name__ == "__main__":
    main()

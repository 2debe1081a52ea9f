"""The order of a job's passes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import register
from .config import MdConfig
from .layout import CELL_BITS, PAGE_BITS, PAGE_SHIFT, PASS, PLANES
from .registers import SETTINGS, STEP_BITS, md_registers

_SETTLING = 32
"""Cycles in which whatever a pass has set going reaches a busy block, a total or a flag."""


def settings_layout(config: MdConfig) -> data.StructLayout:
    table = md_registers(config)
    return data.StructLayout({name: table[name].width for name in SETTINGS})


class Passes(wiring.Component):
    """Runs a job from `start` to `finish`, as passes that each `begin` and go on while they are `busy`.

    The first sorts the array at `source` into cells. Then ``steps + 1`` passes compute forces: the first and
    the last give half a kick, and all but the last move the atoms. After a pass in which an atom `strayed`,
    one more sorts the cells into the other `side`. The last pass writes the array at `results`. A `fault`
    ends the job after its pass. `read_page` and `write_page` are where the pass's banks begin.
    """

    start: Signal
    settings: data.View
    dirty: Signal
    busy: Signal
    strayed: Signal
    fault: Signal
    begin: Signal
    sweep: data.View
    side: Signal
    read_page: Signal
    write_page: Signal
    cell_pages: Signal
    emptying: Signal
    cell: Signal
    working: Signal
    first: Signal
    steps_done: Signal
    rebinnings: Signal
    bad_setting: Signal
    finish: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"settings": In(settings_layout(config)), "sweep": Out(PASS)}
            | {name: In(1) for name in ("start", "dirty", "busy", "strayed", "fault")}
            | {
                name: Out(1)
                for name in ("begin", "side", "emptying", "working", "first", "bad_setting", "finish")
            }
            | {"read_page": Out(PAGE_BITS), "write_page": Out(PAGE_BITS), "cell_pages": Out(6)}
            | {"cell": Out(CELL_BITS + 1), "steps_done": Out(STEP_BITS), "rebinnings": Out(STEP_BITS)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, settings, sweep = Module(), self.settings, self.sweep
        bad = self._banks(m)
        quiet, step = Signal(range(_SETTLING + 1)), Signal(STEP_BITS)
        strayed, faulted = Signal(), Signal()
        m.d.sync += [strayed.eq(strayed | self.strayed), faulted.eq(faulted | self.fault)]
        m.d.sync += [quiet.eq(0), self.begin.eq(0), self.finish.eq(0), self.bad_setting.eq(0)]
        m.d.sync += sweep.step.eq(settings.first_step + step)
        opens, closes = register(m, step == 0, "opens"), register(m, step == settings.steps, "closes")
        emptied = register(m, self.cell >= settings.cells, "emptied")

        def choose(*, forces: int = 0, from_array: int = 0, to_cells: int = 0, to_array: int = 0) -> None:
            m.d.sync += [sweep.forces.eq(forces), sweep.from_array.eq(from_array)]
            m.d.sync += [sweep.to_cells.eq(to_cells), sweep.to_array.eq(to_array)]
            m.next = "prepare"

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.start):
                m.d.sync += [faulted.eq(0), step.eq(0), self.steps_done.eq(0), self.rebinnings.eq(0)]
                m.next = "check"
            with m.State("check"):
                m.d.sync += [quiet.eq(quiet + ~quiet[3]), self.cell.eq(0)]
                with m.If(quiet[3] & bad):
                    m.d.sync += self.bad_setting.eq(1)
                    m.next = "end"
                with m.Elif(quiet[3] & ~self.dirty):
                    m.next = "empty"
            with m.State("empty"):
                m.d.sync += self.cell.eq(self.cell + 1)
                with m.If(emptied):
                    choose(from_array=1, to_cells=1)
            with m.State("prepare"):
                m.d.sync += [quiet.eq(quiet + 1), strayed.eq(0), sweep.moves.eq(sweep.forces & ~closes)]
                m.d.sync += sweep.kicks.eq(Mux(sweep.forces, 2 - opens - closes, 0))
                with m.If(quiet[3]):
                    m.d.sync += self.begin.eq(1)
                    m.next = "work"
            with m.State("work"):
                m.d.sync += quiet.eq(Mux(self.busy, 0, quiet + 1))
                with m.If(quiet[-1]):
                    m.next = "decide"
            with m.State("decide"):
                m.d.sync += self.side.eq(self.side ^ sweep.to_cells)
                with m.If(faulted | sweep.to_array):
                    m.next = "end"
                with m.Elif(~sweep.forces):
                    choose(forces=1)
                with m.Else():
                    m.d.sync += [self.steps_done.eq(step), step.eq(step + 1)]
                    with m.If(closes):
                        choose(to_array=1)
                    with m.Elif(strayed):
                        m.d.sync += self.rebinnings.eq(self.rebinnings + 1)
                        choose(to_cells=1)
                    with m.Else():
                        choose(forces=1)
            with m.State("end"):
                m.d.sync += self.finish.eq(1)
                m.next = "idle"
        m.d.comb += self.emptying.eq(fsm.ongoing("empty"))
        m.d.sync += [self.working.eq(fsm.ongoing("work")), self.first.eq(fsm.ongoing("work") & opens)]
        return m

    def _banks(self, m: Module) -> Signal:
        """Set the pass's banks. Returns whether a setting is bad. All follow within 8 cycles."""
        config, settings, sweep = self._config, self.settings, self.sweep
        banks = {name: settings[name] for name in ("source", "results", "bins", "program")}
        source, results, bins, program = (address[PAGE_SHIFT:] for address in banks.values())
        m.d.sync += self.cell_pages.eq(settings.depth + settings.depth.shift_left(1))
        side_pages = register(m, register(m, settings.cells, "cells") * self.cell_pages, "side_pages")
        upper = register(m, bins + side_pages, "upper")
        m.d.sync += self.read_page.eq(Mux(sweep.from_array, source, Mux(self.side, upper, bins)))
        m.d.sync += self.write_page.eq(Mux(sweep.to_array, results, Mux(self.side, bins, upper)))

        blocks = register(m, (settings.atoms + 31)[5:], "blocks")
        array_pages = register(m, sum(blocks for _ in PLANES), "array_pages")
        sizes = (
            (source, array_pages),
            (results, array_pages),
            (upper, side_pages),
            (program, settings.program_pages),
        )
        faults = [register(m, page + pages, "end") > 2**PAGE_BITS for page, pages in sizes]
        faults += [address[:PAGE_SHIFT].any() for address in banks.values()]
        limits = ((settings.atoms, 2 ** (len(settings.atoms) - 1)), (settings.cells, config.cells))
        faults += [
            (value == 0) | (value > most) for value, most in (*limits, (settings.depth, config.deepest))
        ]
        return register(m, register(m, Cat(faults), "faults").any(), "bad")

# amaranth: UnusedElaboratable=no
"""The ECPIX-5's SoC with DRAM and Ethernet: `python bench/soc.py [PART ...]`.

Each rate stands beside that of one core of this machine, in processor time. With no part, all run but
`medium`. The bitstreams need a C compiler for RISC-V.
"""

import logging
import sys
import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
from _gromacs import gromacs_step
from _melt import liquid
from _parts import run_parts
from dla import SCIENCE, works

from kiwicha.cli.common import print_table
from kiwicha.hw.config import Config
from kiwicha.hw.core import Core
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.hw.lj import MdConfig, MdCore
from kiwicha.sim.soc import BOARD_IP, SocWire
from kiwicha.sw.device import UdpDevice
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.lj import LennardJones, run_md
from kiwicha.sw.simulated import soc_network
from kiwicha.sw.soc import build_soc_bitstream
from kiwicha.sw.soc.ecpix5 import DEFAULT_CLOCK_MHZ

T = TypeVar("T")
DELAY = 50e-6
"""Assumed for each datagram, on top of its time on the wire: the host's network stack and adapter."""
STEPS = 100


class TimedBoard(UdpDevice):
    """The simulated SoC, with a stopwatch for its time and one for the host's."""

    def __init__(self, core: type[Core], config: Config) -> None:
        self._network = soc_network(core, config, delay=DELAY)
        wire: Any = SocWire(self._network)
        self._left_out = 0.0
        wire.send, wire.receive, self.wait = map(self._not_the_hosts, (wire.send, wire.receive, self.wait))
        super().__init__("the simulated SoC", expect=(core, config), wire=wire, key=self._network.model.key)
        print(f"Opening took the SoC {1e3 * self._network.model.now:.1f} ms", file=sys.stderr)

    def _not_the_hosts(self, action: Callable[..., T]) -> Callable[..., T]:
        def uncounted(*arguments: Any) -> T:
            before = time.process_time() - self._left_out
            result = action(*arguments)
            self._left_out = time.process_time() - before
            return result

        return uncounted

    def timed(self, work: Callable[[], T]) -> tuple[T, float, float]:
        """The result of `work`, the seconds of the core and the link, and those of the host."""
        soc, host = self._network.model.now, time.process_time() - self._left_out
        result = work()
        assert self._network.bad_frames == 0
        return result, self._network.model.now - soc, time.process_time() - self._left_out - host


def _onnxruntime_seconds(model: onnx.ModelProto, frame: np.ndarray) -> float:
    """Processor time for a frame in float32 on one thread: the best of five spells of a quarter second."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    inputs = {session.get_inputs()[0].name: frame.astype(np.float32)}

    def spell() -> float:
        began, frames = time.thread_time(), 0
        while time.thread_time() - began < 0.25:
            session.run(None, inputs)
            frames += 1
        return (time.thread_time() - began) / frames

    return min(spell() for _ in range(5))


def _print_networks(names: Collection[str]) -> None:
    rows, board = [], TimedBoard(DlaCore, DlaConfig())
    for name, _, (model, frames) in works(names=names):
        program, frame = compile_model(model, frames[:4]), frames[-1:]
        expected = Runner(program, "reference").run(frame).outputs
        runner, loading, packing = board.timed(lambda: Runner(program, board))  # noqa: B023
        result, soc, host = board.timed(lambda: runner.run(frame, profile=False))  # noqa: B023
        assert result.cycles and all(np.array_equal(result.outputs[key], expected[key]) for key in expected)
        size, core = len(program._image.data), result.cycles / DEFAULT_CLOCK_MHZ / 1e6
        times = (f"{1e3 * seconds:.2f}" for seconds in (core, soc - core, host))
        rates = (f"{1 / seconds:.4g}" for seconds in (soc + host, _onnxruntime_seconds(model, frame)))
        sizes = f"{size / 1e3:,.0f}", f"{size / (loading + packing) / 1e6:.0f}"
        rows.append([name, result.cycles, *times, *rates, *sizes])
        print(*rows[-1], sep="; ", file=sys.stderr)
    header = (
        "network",
        "cycles",
        "core, ms",
        "link, ms",
        "host, ms",
        "frames/s",
        "onnxruntime's",
        "program, kB",
        "loads at MB/s",
    )
    print_table(header, rows)


def networks() -> None:
    """The first frame after loading, on `small`, held to the reference bit for bit."""
    _print_networks(("ResNet-8", "DS-CNN"))


def science() -> None:
    """The same for the science networks, which is slow: they take 53 million cycles."""
    _print_networks(SCIENCE)


def melt() -> None:
    """100 steps of LAMMPS's melt of 4,000 atoms on `small`, with their way in and out."""
    atoms, expected, board = liquid(10).copy(), liquid(10).copy(), TimedBoard(MdCore, MdConfig())
    run = {"potential": LennardJones(cutoff=2.5, shift=True), "steps": STEPS, "interval": STEPS, "dt": 0.005}
    energy, peer = gromacs_step(atoms, cutoff=2.5, dt=run["dt"])
    truth = run_md(expected, **run, device="reference")
    log, soc, host = board.timed(lambda: run_md(atoms, **run, device=board))
    assert np.array_equal(atoms.positions, expected.positions) and np.array_equal(log.total, truth.total)
    assert log.cycles and np.array_equal(atoms.get_momenta(), expected.get_momenta())
    core = log.cycles / DEFAULT_CLOCK_MHZ / 1e6
    times = (f"{1e3 * seconds:.2f}" for seconds in (core, soc - core, host))
    assert np.isclose(energy / len(atoms), log.potential[0], rtol=1e-4), "GROMACS computed something else"
    rates = (f"{STEPS / seconds:.0f}" for seconds in (soc + host, core, STEPS * peer))
    header = (
        "cycles",
        "an atom a step",
        "core, ms",
        "link, ms",
        "host, ms",
        "steps/s",
        "a long run nears",
        "GROMACS's",
    )
    print_table(
        header, [(log.cycles, f"{log.cycles / STEPS / len(atoms):.2f}", *times, *rates)], text_columns=0
    )


def _print_bitstream(kind: type[Core], preset: str) -> None:
    core, folder = kind(kind.config_type.preset(preset)), f"build/soc/{kind.name}-{preset}"
    built = build_soc_bitstream(core, "ecpix5", f"{folder}.bit", ip=BOARD_IP, folder=folder)
    clocks = built.clock_mhz, built.fmax_mhz, built.system_fmax_mhz, built.ethernet_fmax_mhz
    row = kind.name, preset, *clocks, built.luts, built.ffs, built.dsps, built.brams
    header = "core", "preset", "MHz", "at most", "system", "Ethernet", "LUTs", "FFs", "DSPs", "RAMs"
    print_table(header, [row], text_columns=2)


def bitstreams() -> None:
    """Place and route `dla` and `lj-md` on `small`."""
    _print_bitstream(DlaCore, "small")
    _print_bitstream(MdCore, "small")


def medium() -> None:
    """Place and route `dla` on `medium`."""
    _print_bitstream(DlaCore, "medium")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_parts(networks, science, melt, bitstreams, others=[medium])

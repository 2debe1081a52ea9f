# amaranth: UnusedElaboratable=no
"""The ECPIX-5's SoC with DRAM and Ethernet: `python bench/soc.py [PART ...]`.

Each rate stands beside that of one core of this machine, in processor time. With no part, all run but
`medium`. The bitstreams need a C compiler for RISC-V.
"""

import logging
import os
import statistics
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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

T = TypeVar("T")
DELAY = 50e-6
"""Assumed for each datagram, on top of its time on the wire: the host's network stack and adapter."""
STEPS = 100
PROCESSORS = sorted(os.sched_getaffinity(0))


class TimedBoard(UdpDevice):
    """The simulated SoC, whose clock also runs for as long as the host computes.

    The simulator has a processor of its own, or it would empty the host's caches with each datagram.
    """

    def __init__(self, core: type[Core], config: Config, clock_mhz: float) -> None:
        self.clock_hz = 1e6 * clock_mhz
        self._network = soc_network(core, config, clock_mhz=clock_mhz, delay=DELAY)
        self._simulator = ThreadPoolExecutor(
            1, initializer=os.sched_setaffinity, initargs=(0, PROCESSORS[-1:])
        )
        os.sched_setaffinity(0, PROCESSORS[:1])
        wire: Any = SocWire(self._network)
        self._host, self._resumed = 0.0, time.thread_time()
        wire.send, wire.receive = map(self._not_the_hosts, (wire.send, wire.receive))
        self._timing = False
        super().__init__("the simulated SoC", expect=(core, config), wire=wire, key=self._network.model.key)
        print(f"Opening took the SoC {1e3 * self._network.model.now:.1f} ms", file=sys.stderr)

    def _not_the_hosts(self, action: Callable[..., T]) -> Callable[..., T]:
        def uncounted(*arguments: Any) -> T:
            spent = (time.thread_time() - self._resumed) * self._timing
            self._host += spent
            self._simulator.submit(self._network.run, spent)
            result = self._simulator.submit(action, *arguments).result()
            self._resumed = time.thread_time()
            return result

        return uncounted

    def timed(self, work: Callable[[], T]) -> tuple[T, float, float]:
        """The result of `work`, its seconds in all, and those in which the host computed."""
        began, self._host, self._timing, self._resumed = (
            self._network.model.now,
            0.0,
            True,
            time.thread_time(),
        )
        result = work()
        last, self._timing = time.thread_time() - self._resumed, False
        assert self._network.bad_frames == 0
        return result, self._network.model.now - began + last, self._host + last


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


def _print_networks(names: Collection[str], count: int) -> None:
    rows, board = [], TimedBoard(DlaCore, config := DlaConfig.preset("medium"), 125)
    for name, _, (model, samples) in works(names=names):
        program = compile_model(model, samples[:4], config=config)
        frames = np.resize(samples, (count, *samples.shape[1:]))
        expected = Runner(program, "reference", accept_loss=True).run(frames).outputs
        options = {"room": board.memory_bytes, "accept_loss": True}
        runner, loading, _ = board.timed(partial(Runner, program, board, **options))
        many, total, host = board.timed(partial(runner.run, frames, profile=False))
        assert all(np.array_equal(many.outputs[key], expected[key]) for key in expected)
        alone = [board.timed(partial(runner.run, frames[:1], profile=False)) for _ in range(min(count, 5))]
        cycles, size = alone[-1][0].cycles or 0, len(program._image.data)
        core, one = cycles / board.clock_hz, statistics.median(seconds for _, seconds, _ in alone)
        rates = (f"{1 / each:.4g}" for each in (core, total / count, _onnxruntime_seconds(model, frames[:1])))
        times = (f"{1e3 * seconds:.3f}" for seconds in (host / count, one - core))
        rows.append(
            [name, cycles, *rates, f"{core * count / total:.1%}", *times, f"{size / loading / 1e6:.0f}"]
        )
        print(*rows[-1], sep="; ", file=sys.stderr)
    header = "network", "cycles", "the core's frames/s", "frames/s", "onnxruntime's", "of the core's"
    print_table((*header, "host, ms a frame", "one frame, ms over the core's", "loads at MB/s"), rows)


def networks() -> None:
    """200 frames on `medium`, held to the reference bit for bit, and then one at a time."""
    _print_networks(("ResNet-8", "DS-CNN"), 200)


def science() -> None:
    """The same for two frames of the science networks, which is slow."""
    _print_networks(SCIENCE, 2)


def melt() -> None:
    """100 steps of LAMMPS's melt of 4,000 atoms on `soc`, with their way in and out."""
    atoms, expected, board = (
        liquid(10).copy(),
        liquid(10).copy(),
        TimedBoard(MdCore, MdConfig.preset("soc"), 105),
    )
    run = {"potential": LennardJones(cutoff=2.5, shift=True), "steps": STEPS, "interval": STEPS, "dt": 0.005}
    energy, peer = gromacs_step(atoms, cutoff=2.5, dt=run["dt"])
    truth = run_md(expected, **run, device="reference")
    log, total, host = board.timed(lambda: run_md(atoms, **run, config=MdConfig.preset("soc"), device=board))
    assert np.array_equal(atoms.positions, expected.positions) and np.array_equal(log.total, truth.total)
    assert log.cycles and np.array_equal(atoms.get_momenta(), expected.get_momenta())
    core = log.cycles / board.clock_hz
    times = (f"{1e3 * seconds:.2f}" for seconds in (core, total - core - host, host))
    assert np.isclose(energy / len(atoms), log.potential[0], rtol=1e-4), "GROMACS computed something else"
    rates = (f"{STEPS / seconds:.0f}" for seconds in (total, core, STEPS * peer))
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
    """Place and route `dla` on `small`, and `lj-md` on `soc`."""
    _print_bitstream(DlaCore, "small")
    _print_bitstream(MdCore, "soc")


def medium() -> None:
    """Place and route `dla` on `medium`."""
    _print_bitstream(DlaCore, "medium")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_parts(networks, science, melt, bitstreams, others=[medium])

"""Hold a model on tokens to onnxruntime, on frames outside its calibration."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Program, Runner, compile_model
from kiwicha.sw.net.onnx import read_graph
from kiwicha.sw.net.onnx.specialize import float_model
from kiwicha.sw.net.quantize import snr_db

from .compare import PRECISE, run_both, through_file
from .random_sequences import random_sequence_graph

Frames = dict[str, np.ndarray]


@dataclass(frozen=True)
class Trial:
    program: Program
    unseen: Frames
    snr_db: float
    """Of the weakest output, on the `unseen` frames that are not beyond the program."""
    beyond: int
    compile_seconds: float
    """Of processor time."""

    def on_verilog(self, **memory: Any) -> Any:
        """One frame, which must equal the reference's and run from C."""
        return run_both(self.program, {name: values[:1] for name, values in self.unseen.items()}, **memory)


def float_results(model: Any, frames: Frames) -> Frames:
    """What onnxruntime gives for each frame, along a new first axis."""
    graph = read_graph(model)
    session, count = float_model(graph, list(graph.outputs)), len(next(iter(frames.values())))
    results = [session({name: values[at : at + 1] for name, values in frames.items()}) for at in range(count)]
    return {name: np.stack([each[name] for each in results]) for name in graph.outputs}


def tried(model: onnx.ModelProto | Any, frames: Frames, **options: Any) -> Trial:
    """Calibrated on two thirds of the frames, saved, and run on the reference for the others."""
    edge = 2 * len(next(iter(frames.values()))) // 3
    seen, unseen = ({name: values[part] for name, values in frames.items()} for part in np.s_[:edge, edge:])
    began = time.process_time()
    program = compile_model(model, seen, **options)
    seconds, program = time.process_time() - began, through_file(program)[0]
    result = Runner(program, "reference", accept_loss=True).run(unseen)
    figures = [
        snr_db(
            *(
                np.delete(each, list(result.beyond_frames), 0)
                for each in (truth, result.outputs[name].reshape(truth.shape))
            )
        )
        for name, truth in float_results(model, unseen).items()
    ]
    return Trial(program, unseen, min(figures), len(result.beyond_frames), seconds)


def check_sequence_graph(seed: int, *, verilog: bool = True) -> Trial:
    config, least_db = [(DlaConfig(), 25), (PRECISE, 35), (DlaConfig.preset("medium"), 25)][seed % 3]
    trial = tried(*random_sequence_graph(seed), config=config)
    assert not trial.program.host_ops, f"the host runs {trial.program.host_ops}"
    assert trial.snr_db >= least_db, f"an output is only {trial.snr_db:.1f} dB above its error"
    assert trial.beyond <= 2, f"{trial.beyond} ordinary frames are beyond the program"
    if verilog:
        trial.on_verilog(stall=0.3 * (seed % 2), seed=seed, accept_loss=bool(trial.beyond))
    return trial

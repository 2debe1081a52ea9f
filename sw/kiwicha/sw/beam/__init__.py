"""A simulated electron bunch, and training the `feedback` core to calm it. This needs the `beam` extra.

Importing it registers `BeamEnv` and `BurstEnv` with gymnasium, as `kiwicha/Beam-v0` and `kiwicha/Bursts-v0`.
`kiwicha.sw.beam.plots` draws results.
"""

import gymnasium

from .bursts import BurstEnv
from .environment import BeamEnv
from .evaluation import Evaluation, evaluate_bursts, evaluate_policy
from .loop import Loop
from .machine import Machine
from .policy import BeamPolicy
from .simulation import Trace, simulate
from .solver import Bunch, Grid, GridError
from .trainer import BeamTraining
from .training import train_beam_policy

__all__ = [
    "BeamPolicy",
    "Bunch",
    "Evaluation",
    "Grid",
    "Loop",
    "Machine",
    "evaluate_bursts",
    "evaluate_policy",
    "simulate",
    "train_beam_policy",
]

gymnasium.register("kiwicha/Beam-v0", f"{__name__}:BeamEnv")
gymnasium.register("kiwicha/Bursts-v0", f"{__name__}:BurstEnv")

"""Small cores with every shape of PE array, and random graphs on their Verilog."""

from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import compile_model

from .compare import PRECISE, run_both
from .random_graphs import random_graph

# Tiny buffers force tiling, split windows and split pools on layers that simulate in an instant.
_PLAIN = {"stream_kib": 1, "filter_kib": 1}
_PAIRED = {"data_bits": 32, "stream_kib": 4, "filter_kib": 4, "xbar_words": 64, "winograd": True}
ARRAYS = {
    "bytes": DlaConfig(vector_size=8, pes=4, activation_bits=8, xbar_words=64, **_PLAIN),
    "wide": PRECISE,
    "narrow": DlaConfig(vector_size=4, pes=8, data_bits=32, xbar_words=32, **_PLAIN),
    "few_paired": DlaConfig(vector_size=8, pes=2, **_PAIRED),
    "paired": DlaConfig(vector_size=8, pes=8, max_burst=4, **_PAIRED),
    "many_paired": DlaConfig(vector_size=2, pes=8, **_PAIRED),
}
"""PEs fewer than, equal to and more than the vector: first without `winograd`, then with it."""
_MINIMAL = {"stream_kib": 4, "filter_kib": 1, "xbar_words": 64, "minimal_filtering": True}
MINIMAL = {
    "minimal": DlaConfig(vector_size=4, pes=4, data_bits=32, winograd=True, **_MINIMAL),
    "minimal_wide": DlaConfig(vector_size=4, pes=4, weight_bits=16, dsp_chain=4, **_MINIMAL),
    "minimal_many": DlaConfig(
        vector_size=2, pes=16, data_bits=32, activation_bits=8, winograd=True, **_MINIMAL
    ),
}
"""With `minimal_filtering`: results in two words, in one and in eight."""


def check_ragged_graph(seed: int, config: DlaConfig) -> None:
    """The Verilog equals the reference, on a graph whose channels fill no vector."""
    model, frames = random_graph(seed, ragged=True)
    run_both(
        compile_model(model, frames, config=config, accept_loss=True),
        frames[:1],
        stall=0.3 * (seed % 3),
        seed=seed,
    )

"""Emit `feedback`, and on that Verilog time the paper's network, then stop a simulated bunch's bursts."""

import sys
from itertools import pairwise

import numpy as np

from kiwicha.hw.actor import FeedbackConfig, FeedbackCore
from kiwicha.sw.actor import Policy
from kiwicha.sw.beam import evaluate_bursts
from kiwicha.sw.beam.plots import plot_evaluation
from kiwicha.sw.device import open_device
from kiwicha.sw.feedback import FeedbackDriver, FeedbackSettings, quantize_for_feedback
from kiwicha.sw.flow import write_verilog

PAPER, PAPER_CYCLES = (8, 64, 64, 64, 64, 2), 4233
PERIODS, COMPARED, PLOT = 240, 40, "build/beam.png"

config, settings, rng = FeedbackConfig(), FeedbackSettings(), np.random.default_rng(0)
print(f"feedback: wrote {write_verilog(FeedbackCore(config), 'build')}")
print("Building its simulator takes about 30 s the first time.", flush=True)

# No weight changes the latency, so random ones will do.
untrained = Policy.from_arrays(
    [rng.normal(0, inputs**-0.5, (outputs, inputs)) for inputs, outputs in pairwise(PAPER)],
    [0] * 5,
    ["relu"] * 4 + ["tanh"],
    state_deviation=1000,
).with_action_range(0, 0.02, squashed=True)
with open_device(FeedbackCore, config) as device:
    driver = FeedbackDriver(device, config, settings)
    driver.load(quantize_for_feedback(untrained, rng.normal(0, 1000, (100, 8)), config))
    driver.start()
    for samples in rng.integers(0, 100, (config.window, settings.decimation, 1, 8)):
        driver.step(samples)
    cycles = driver.registers["latency"]
print(f"The paper's network on the eight features: {cycles} cycles; the paper estimated {PAPER_CYCLES:,}")

print(f"The shipped policy against KARA's bursts at 275 uA, for {PERIODS} synchrotron periods:", flush=True)
result = evaluate_bursts(periods=PERIODS)
plot_evaluation(result, PLOT)
print(
    f"  through a cavity and a noisy detector, the bursts fall to {result.slow_ratio:.2f} of their size, "
    f"with {result.u_rms:.2%} of modulation; see {PLOT}"
)
reference = evaluate_bursts(periods=COMPARED, device="reference").modulation
if not (np.array_equal(result.modulation[: len(reference)], reference) and result.slow_ratio < 0.2):
    sys.exit("The RTL did not match its reference, or did not stop the bursts")
print(f"  in the {COMPARED} periods compared, every modulation value equals the numpy reference's")

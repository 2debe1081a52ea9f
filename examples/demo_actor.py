"""Emit `feedback`, and on that Verilog time the paper's network, then calm a simulated bunch of KARA."""

import sys
from itertools import pairwise

import numpy as np

from kiwicha.hw.actor import FeedbackConfig, FeedbackCore
from kiwicha.sw.actor import Policy
from kiwicha.sw.beam import evaluate_policy
from kiwicha.sw.beam.plots import plot_evaluation
from kiwicha.sw.device import open_device
from kiwicha.sw.feedback import FeedbackDriver, FeedbackSettings, quantize_for_feedback
from kiwicha.sw.flow import write_verilog

PAPER, PAPER_CYCLES = (8, 64, 64, 64, 64, 2), 4233
PERIODS, PLOT = 150, "build/beam.png"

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

print(f"The shipped policy against micro-bunching at 260 uA, for {PERIODS} synchrotron periods:", flush=True)
result, reference = (evaluate_policy(periods=PERIODS, device=device) for device in ("rtl", "reference"))
plot_evaluation(result, PLOT)
print(f"  the power's standard deviation falls to {result.std_ratio:.2f} of its own; see {PLOT}")
if not (np.array_equal(result.modulation, reference.modulation) and result.std_ratio < 0.6):
    sys.exit("The RTL did not match its reference, or did not calm the beam")
print("  every modulation value equals the numpy reference's")

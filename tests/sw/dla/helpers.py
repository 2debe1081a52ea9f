import dataclasses

import numpy as np

from bench.models.builder import Net
from bench.models.compare import float_outputs, run_both, through_file, warnings_logged, worst_channel_db
from kiwicha.sw.dla import Program, Runner, compile_model
from kiwicha.sw.net.quantize import snr_db


def on_rtl(build, x, *, opset=17, **options):
    """The output of `build(net, input)` on the Verilog, with nothing left to the host."""
    net, x = Net(opset=opset), np.asarray(x, np.float32)
    model = net.model(build(net, net.input([1, *x.shape[1:]])))
    program = compile_model(model, x, allow_host=False, **options)
    (result,) = run_both(program, x).outputs.values()
    return result, next(iter(float_outputs(model, x).values()))


def assert_as_onnxruntime(build, *shape, least_db=35, **options):
    result, truth = on_rtl(build, np.random.default_rng(1).normal(size=(3, *shape)), **options)
    assert result.shape == truth.shape
    assert snr_db(truth, result) >= least_db


def tiny_classifier():
    net = Net()
    x = net.Relu(net.conv(net.input(["frames", 3, 6, 5]), 8, 3, 3, 3, name="conv"))
    model = net.model(
        net.Softmax(net.Gemm(net.Flatten(x), net.weights(4, 96), transB=1, name="dense"), name="y")
    )
    return model, np.random.default_rng(2).uniform(0, 1, (5, 3, 6, 5)).astype(np.float32)


@dataclasses.dataclass
class Outcome:
    program: Program
    result: np.ndarray
    truth: np.ndarray
    warnings: list

    @property
    def worst_db(self):
        return worst_channel_db(self.truth, self.result)

    @property
    def accuracy_warnings(self):
        return [message for message in self.warnings if "accuracy" in message]


def on_reference(build, x, *, opset=17, unseen=None, **options):
    """`build(net, input)`, calibrated on `x`, saved, and run on the frames `unseen` or else on `x`."""
    net, x = Net(opset=opset), np.asarray(x, np.float32)
    model = net.model(build(net, net.input([1, *x.shape[1:]])))
    frames = x if unseen is None else np.asarray(unseen, np.float32)
    with warnings_logged() as said:
        program = through_file(compile_model(model, x, **options))[0]
        (result,) = Runner(program, "reference", accept_loss=True).run(frames).outputs.values()
    return Outcome(program, result, next(iter(float_outputs(model, frames).values())), said)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)

"""Add a primitive to the Xbar, and run an ONNX model with it on the Verilog.

A maxout layer takes the larger of two convolutions. The table cannot, since it sees only one value.

    python maxout.py
    kiwicha dla run maxout.onnx --input maxout.npy --output y.npy --set primitives=+maxout.py:Maximum
"""

import numpy as np
import onnx
from amaranth import Mux
from onnx import helper, numpy_helper

from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.xbar import Primitive
from kiwicha.sw.dla import Program, Runner, compile_model

FRACTION = 14


class Maximum(Primitive):
    """`max(x, other * ratio >> 14)`. The ratio brings the other tensor to the scale of this one."""

    name = "maximum_of_two"
    coefficients = {"ratio": 17}
    inputs = ("other",)
    patterns = (("Max", "x", "other"),)

    def quantize(self, constants, scale, other_scale):
        return {"ratio": other_scale / scale * 2**FRACTION}

    def reference(self, x, fields):
        return x.with_value(np.maximum(x.value, fields["other"] * fields["ratio"] >> FRACTION))

    def hardware(self, s, x, fields):
        # A multiplier has a register on each side. `.now` delays any value to the present stage.
        s.advance()
        product = s.register(fields["other"].now * fields["ratio"].now)
        s.advance()

        scaled = s.register(product.now[FRACTION:].as_signed())
        s.advance()

        larger = s.register(Mux(x.value.now > scaled.now, x.value.now, scaled.now))
        return x.with_value(larger)


def maxout_model(rng):
    weights = [numpy_helper.from_array(rng.normal(0, 0.3, (8, 4, 3, 3)).astype("f4"), name) for name in "ab"]
    nodes = [helper.make_node("Conv", ["x", name], [f"conv_{name}"]) for name in "ab"]
    nodes.append(helper.make_node("Max", ["conv_a", "conv_b"], ["y"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 4, 12, 12])
    graph = helper.make_graph(nodes, "maxout", [x], [onnx.ValueInfoProto(name="y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def main():
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(4, 4, 12, 12)).astype("f4")
    onnx.save(maxout_model(rng), "maxout.onnx")
    np.save("maxout.npy", frames)

    config = DlaConfig.preset("board").with_primitives(Maximum)
    compile_model("maxout.onnx", frames, config=config, allow_host=False).save("maxout.program")
    program = Program.load("maxout.program")

    with Runner(program, "reference") as reference, Runner(program, "rtl") as rtl:
        expected, result = reference.run(frames), rtl.run(frames)
    np.testing.assert_array_equal(result.outputs["y"], expected.outputs["y"])
    for layer in result.layers:
        print(f"{' '.join(layer.ops)}: {layer.snr_db:.0f} dB against the float model")
    print(f"The Verilog equals the reference, and takes {result.cycles} cycles a frame")


if __name__ == "__main__":
    main()

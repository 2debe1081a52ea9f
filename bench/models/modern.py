"""Networks with norms, gates and interpolation, as PyTorch exports them."""

from collections.abc import Mapping

import numpy as np
import onnx

from .builder import Net


def _along_channels(values: np.ndarray, rank: int) -> np.ndarray:
    return values.reshape(-1, *[1] * rank)


def mean(net: Net, x: str, axes: list[int]) -> str:
    return net.ReduceMean(x, axes) if net.opset >= 18 else net.ReduceMean(x, axes=axes)


def written_norm(net: Net, x: str, axes: list[int], epsilon: float = 1e-5) -> str:
    """LayerNorm as exporters write it before opset 17."""
    deviations = net.Sub(x, mean(net, x, axes))
    return net.Div(deviations, net.Sqrt(net.Add(mean(net, net.Pow(deviations, 2.0), axes), epsilon)))


def group_norm(net: Net, x: str, channels: int, groups: int, rank: int) -> str:
    grouped = net.InstanceNormalization(net.Reshape(x, [0, groups, -1]), np.ones(groups), np.zeros(groups))
    x = net.Mul(net.Reshape(grouped, net.Shape(x)), _along_channels(1 + net.bias(channels), rank))
    return net.Add(x, _along_channels(net.bias(channels), rank))


def unet_3d(size: int = 16, width: int = 8) -> onnx.ModelProto:
    """Two levels down and up, with GroupNorm and trilinear upsampling, and seeded weights."""
    net = Net(seed=4)

    def block(x: str, inputs: int, outputs: int) -> str:
        for count in (inputs, outputs):
            x = net.Relu(group_norm(net, net.conv(x, outputs, count, 3, 3, 3, pads=[1] * 6), outputs, 4, 3))
        return x

    levels = [block(net.input([1, 1, size, size, size]), 1, width)]
    for channels in (width, 2 * width):
        pooled = net.MaxPool(levels[-1], kernel_shape=[2] * 3, strides=[2] * 3)
        levels.append(block(pooled, channels, 2 * channels))
    x = levels.pop()
    for channels in (2 * width, width):
        x = net.Resize(x, "", [1.0, 1, 2, 2, 2], mode="linear")
        x = block(net.Concat(x, levels.pop(), axis=1), 3 * channels, channels)
    return net.model(net.conv(x, 2, width, 1, 1, 1, name="y"))


def convnext_block(channels: int = 32, size: int = 14) -> onnx.ModelProto:
    """A depthwise convolution, LayerNorm, two dense layers around a GELU, and the residual."""
    net = Net(seed=5, opset=20)
    x = net.input([1, channels, size, size])
    y = net.Transpose(net.conv(x, channels, 1, 7, 7, group=channels, pads=[3] * 4), perm=[0, 2, 3, 1])
    y = net.LayerNormalization(y, 1 + net.bias(channels), net.bias(channels), epsilon=1e-6)
    y = net.Gelu(net.Add(net.MatMul(y, net.weights(4 * channels, channels).T), net.bias(4 * channels)))
    y = net.Add(net.MatMul(y, net.weights(channels, 4 * channels).T), net.bias(channels))
    y = net.Transpose(net.Mul(y, net.rng.uniform(0.1, 1, channels)), perm=[0, 3, 1, 2])
    return net.model(net.Add(x, y, name="y"))


def efficientnet_b0(weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """From weights named as timm names them."""
    net = Net()

    def silu(x: str) -> str:
        return net.Mul(x, net.Sigmoid(x))

    def stage(x: str, conv: str, norm: str, stride: int = 1) -> str:
        kernel = weights[f"{conv}.weight"]
        shape = {"strides": [stride] * 2, "pads": [kernel.shape[-1] // 2] * 4}
        x = net.Conv(x, kernel, group=len(kernel) if conv.endswith("dw") else 1, name=conv, **shape)
        parts = ("weight", "bias", "running_mean", "running_var")
        return net.BatchNormalization(x, *(weights[f"{norm}.{part}"] for part in parts))

    def gated(x: str, block: str) -> str:
        reduce, expand = (
            [weights[f"{block}.se.conv_{half}.{part}"] for part in ("weight", "bias")]
            for half in ("reduce", "expand")
        )
        squeezed = silu(net.Conv(net.ReduceMean(x, axes=[2, 3]), *reduce))
        return net.Mul(x, net.Sigmoid(net.Conv(squeezed, *expand)))

    x = silu(stage(net.input([1, 3, 224, 224]), "conv_stem", "bn1", 2))
    x = gated(silu(stage(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1")), "blocks.0.0")
    x = stage(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for level, (repeats, stride) in enumerate([(2, 2), (2, 2), (3, 2), (3, 1), (4, 2), (1, 1)], start=1):
        for at in range(repeats):
            block = f"blocks.{level}.{at}"
            y = silu(stage(x, f"{block}.conv_pw", f"{block}.bn1"))
            y = gated(silu(stage(y, f"{block}.conv_dw", f"{block}.bn2", 1 if at else stride)), block)
            y = stage(y, f"{block}.conv_pwl", f"{block}.bn3")
            x = net.Add(y, x) if at else y
    x = net.Flatten(net.GlobalAveragePool(silu(stage(x, "conv_head", "bn2"))))
    return net.model(
        net.Gemm(x, weights["classifier.weight"], weights["classifier.bias"], transB=1, name="y")
    )


def trained_efficientnet_b0() -> onnx.ModelProto:
    """With the weights of `timm/efficientnet_b0.ra_in1k` (Apache-2.0), from huggingface.co."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return efficientnet_b0(load_file(hf_hub_download("timm/efficientnet_b0.ra_in1k", "model.safetensors")))


def normalised(pixels: np.ndarray) -> np.ndarray:
    """Photographs of bytes, channels last, as ImageNet's models take them."""
    values = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.moveaxis(values, -1, 1).astype(np.float32)

import numpy as np
import pytest

from bench.models.builder import Net
from kiwicha.sw.net.onnx import FloatModel


@pytest.mark.parametrize("weight", [127, -128])
def test_the_hosts_integer_products_do_not_saturate(weight):
    net = Net()
    x, weights = net.input([1, 64], dtype=np.uint8), np.full((64, 16), weight, np.int8)
    model = net.model(net.MatMulInteger(x, weights, np.uint8(1), np.int8(3), name="y"))
    assert (FloatModel(model)({"x": np.full((1, 64), 255, np.uint8)})["y"] == 64 * 254 * (weight - 3)).all()

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kiwicha.hw.config import InputError
from kiwicha.sim.cache import cached
from kiwicha.sw.files import atomic_write, read_arrays, write_arrays
from kiwicha.sw.net.quantize import quantize, quantize_weights


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="not a writable folder"), atomic_write(path / "below"):
        pass


def test_arrays_keep_any_name(tmp_path):
    write_arrays(tmp_path / "a.npz", {"file": np.arange(3), "a/b:0": np.eye(2)})
    assert {name: array.shape for name, array in read_arrays(tmp_path / "a.npz").items()} == {
        "file": (3,),
        "a/b:0": (2, 2),
    }


def test_an_interrupted_build_does_not_poison_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KIWICHA_CACHE", str(tmp_path))

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", 1, interrupted)
    folder = cached("kind", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in cached("kind", 1, interrupted).iterdir()] == ["whole"]
    assert cached("kind", 2, lambda _: None) != folder


@given(
    arrays(float, (3, 5), elements=st.floats(-1e6, 1e6, allow_subnormal=False, width=32)),
    st.sampled_from([8, 16]),
)
def test_weights_come_back_within_half_a_step(weights, bits):
    integers, scales = quantize_weights(weights, bits)
    assert (np.abs(integers * scales[:, None] - weights) <= scales[:, None] * 0.5001).all()
    assert np.abs(integers).max() < 1 << bits - 1


def test_quantising_saturates_and_counts():
    integers, saturated = quantize([0.5, 1.5, 300, -300], 1, 8)
    assert (integers.tolist(), saturated) == ([0, 2, 127, -128], 2)

"""The spans and segments of tables, against functions whose answers are known."""

import numpy as np
import pytest

from kiwicha.sw.net.quantize.tables import find_span, fit_joined_segments, fit_segments

POINTS = np.linspace(-100, 100, 20_001)


@pytest.mark.parametrize(
    ("function", "seen", "expected"),
    [
        (np.sin, (-1, 1), (-10, 10, False, False)),
        (lambda x: np.clip(x, -2, 3), (-5, 5), (-2, 3, True, True)),
        (lambda x: np.maximum(x, 0), (-5, 5), (0, 10, True, False)),
        (lambda x: np.maximum(x, 0) + (x < -50), (-5, 5), (-10, 10, False, False)),
        (np.sqrt, (1, 4), (0, 10, False, False)),
        (lambda x: x**4, (-1, 1), (-(20**0.25), 20**0.25, False, False)),
        (lambda x: x**4, (-1, 3), (-(20**0.25), 3, False, False)),
        (np.ones_like, (-1, 1), (-10, 10, True, True)),
    ],
)
def test_a_span_ends_where_the_function_is_level_or_wild(function, seen, expected):
    span = find_span(function, POINTS, wanted=(-10, 10), seen=seen, results=(-20, 20), tolerance=1e-6)
    assert (span.low, span.high) == pytest.approx(expected[:2], abs=0.011)
    assert (span.level_below, span.level_above) == expected[2:]


def test_a_segment_of_a_parabola_lies_a_sixth_below_its_chord():
    first, last = fit_segments(np.square, np.array([0.0, 3.0]), 1.0)
    np.testing.assert_allclose([first, last], np.array([[0, 9], [1, 16]]) - 1 / 6, atol=1e-3)


def test_joined_segments_follow_a_bend_without_bias_and_keep_a_corner():
    knots = np.arange(-4.0, 5)
    np.testing.assert_allclose(
        fit_joined_segments(np.square, knots)[1:-1], knots[1:-1] ** 2 - 1 / 6, atol=1e-3
    )
    for function in np.abs, np.sign, lambda x: np.abs(x - 0.3):
        np.testing.assert_allclose(fit_joined_segments(function, knots), function(knots), atol=1e-12)

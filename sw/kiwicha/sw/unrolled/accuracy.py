"""Fit a float model to an SNR: search for the lowest price of error at which its results are good enough."""

import functools
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..net.arithmetic import Array
from ..net.quantize.accuracy import Criterion, Verdict
from ..net.quantize.criteria import Frames, float_results, judge_all, output_criteria
from ..net.quantize.guard import Cure, settle
from .fitting import Fitter
from .planning import Planned
from .survey import Survey

_UNSEEN_DB = 10
"""How far below the SNR of the fit other frames may come out, before they are refused."""
_SPARE_DB = 1.0
"""Frames that the fit has not seen come out about this much worse."""
_CLOSE_DB = 0.3
_TRIES = 10
_PARTS_DB = 10
"""How far a single channel or frame may lie below the whole."""


def _verdicts(
    truths: Frames, results: Frames, criteria: Mapping[str, Criterion], whole_db: float, wanted_db: float
) -> tuple[Verdict, Verdict]:
    """Of each tensor as a whole, and of its weakest channel or frame."""
    wholes = {name: replace(each, least_db=whole_db, parts=False) for name, each in criteria.items()}
    parts = {
        name: replace(each, least_db=min(each.least_db, wanted_db - _PARTS_DB))
        for name, each in criteria.items()
    }
    return judge_all(truths, results, wholes), judge_all(truths, results, parts)


def _weights(planned: Planned, results: Array) -> Array:
    """An error counts against the variation of its output. That of a weak lane counts for more."""
    weights = np.zeros(results[0].size)
    sizes = results.std((0, 1)) if results[:, :, 0].size > 1 else np.abs(results[0, 0])
    for places in planned.leaving.values():
        own = sizes[places.ravel() % len(sizes)]
        typical = math.sqrt(np.mean(own**2)) or 1.0
        weights[places.ravel()] = 1 / (np.clip(3 * own, 1e-4 * typical, typical) * math.sqrt(places.size))
    return weights.reshape(results.shape[1:])


def _fit(
    planned: Planned, frames: Frames, snr_db: float, interval: int, input_grid: tuple[int, int] | None
) -> Planned:
    """The cheapest fit that reaches `snr_db` on `frames`, or else the closest."""
    survey = Survey(planned.plan, planned.to_beats(frames), interval, functools.partial(_weights, planned))

    # The logits count too. And a Softmax counts by what varies, which is stricter than the guard.
    criteria = dict.fromkeys(planned.leaving, Criterion((-1,), parts=False))
    criteria |= output_criteria(planned.net.model)
    strict = {name: replace(each, shares=False) for name, each in criteria.items()}

    def margin_db(results: Array) -> float:
        every = [planned.to_tensors(each) for each in (survey.values[-1], results)]
        given = [{name: values[: survey.given] for name, values in each.items()} for each in every]
        found = [_verdicts(truth, made, strict, snr_db, snr_db)[0] for truth, made in (every, given)]
        found += _verdicts(given[0], given[1], criteria, snr_db, snr_db)
        return min(verdict.margin_db for verdict in found) - _SPARE_DB

    # A first guess, from which the SNR follows the price about decibel for decibel.
    weights = sum(
        np.count_nonzero(getattr(step, "weights", 1)) * rate
        for step, rate in zip(planned.plan, survey.rates, strict=True)
    )
    price_db, poor_db, good_db, tried = snr_db + 10 * math.log10(3 * weights + 30), -math.inf, math.inf, []
    for _ in range(_TRIES):
        fitter = Fitter(survey, 10 ** (price_db / 10), input_grid)
        margin = margin_db(fitter.results)
        tried.append(((min(margin, 0), -price_db), fitter))
        poor_db, good_db = (price_db, good_db) if margin < 0 else (poor_db, price_db)
        if 0 <= margin < _CLOSE_DB or good_db - poor_db < _CLOSE_DB:
            break
        price_db -= float(np.clip(margin - _CLOSE_DB / 2, -15, 15))
        if not poor_db < price_db < good_db:
            price_db = (poor_db + good_db) / 2
    _, fitter = max(tried, key=operator.itemgetter(0))
    return replace(planned, plan=fitter.plan, codings=(fitter.entering, fitter.leaving))


@dataclass(frozen=True)
class _Trial:
    verdict: Verdict
    snr_db: float


@dataclass(frozen=True)
class Fitted:
    """A float model's `real` plan, fitted to `wanted_db`."""

    real: Planned
    wanted_db: float
    interval: int
    input_grid: tuple[int, int] | None

    def to(self, frames: Frames) -> Planned:
        return _fit(self.real, frames, self.wanted_db, self.interval, self.input_grid)

    def _trial(self, planned: Planned, frames: Frames, least_db: float) -> _Trial:
        """Against the model in onnxruntime."""
        criteria = output_criteria(planned.net.model)
        truths = float_results(planned.net.model.graph, frames, criteria)
        results = planned.to_tensors(planned.results(frames))
        whole, parts = _verdicts(truths, results, criteria, least_db, self.wanted_db)
        return _Trial(whole if whole.poor else parts, whole.snr_db)

    def guard(self, planned: Planned, frames: Frames, unseen: str | None, *, accept_loss: bool) -> float:
        """The SNR on `frames`, unless it is too low. `unseen` names them, if the fit was made for others."""
        least_db = self.wanted_db - (_UNSEEN_DB if unseen else 0)
        trial, cures = self._trial(planned, frames, least_db), []

        def offer(option: str, **changes: Any) -> None:
            other = replace(self, **changes)
            cures.append(
                Cure(lambda _: other._trial(other.to(frames), frames, min(least_db, other.wanted_db)), option)
            )

        if unseen:
            offer(f"--calibration {unseen}")
        if self.input_grid:
            offer("leaving out --input-grid", input_grid=None)
        if 2 <= trial.snr_db < least_db:
            offer(f"--snr {int(trial.snr_db) - 1}", wanted_db=int(trial.snr_db) - 1)
        return settle(trial, cures, source=planned.net.source, accept_loss=accept_loss).snr_db

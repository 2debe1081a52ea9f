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
_SECOND_TRY_DB = 6
_CLOSE_DB = 0.3
_TRIES = 10
_PARTS_DB = 10
"""How far a single channel or frame may lie below the whole."""


def _wholes(truths: Frames, results: Frames, criteria: Mapping[str, Criterion], least_db: float) -> Verdict:
    wholes = {name: replace(each, least_db=least_db, parts=False) for name, each in criteria.items()}
    return judge_all(truths, results, wholes)


def _forgiven(truths: Frames, results: Frames, deviations: Mapping[str, Array], snr_db: float) -> Frames:
    """`results`, less the errors that `snr_db` allows. A policy at rest hardly varies, yet is not poor."""
    allowed = {name: deviations[name] * 10 ** (-snr_db / 20) for name in truths}
    return {
        name: results[name] - np.clip(results[name] - truths[name], -each, each)
        for name, each in allowed.items()
    }


def _parts(
    truths: Frames,
    results: Frames,
    criteria: Mapping[str, Criterion],
    deviations: Mapping[str, Array],
    wanted_db: float,
) -> Verdict:
    """Of the weakest channel or frame."""
    least_db = wanted_db - _PARTS_DB
    parts = {name: replace(each, least_db=min(each.least_db, least_db)) for name, each in criteria.items()}
    return judge_all(truths, _forgiven(truths, results, deviations, least_db), parts)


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

    truths = planned.to_tensors(survey.values[-1])
    given = {name: values[: survey.given] for name, values in truths.items()}
    deviations = {name: values.std(0) for name, values in given.items()}

    def margin_db(results: Array) -> float:
        made = planned.to_tensors(results)
        own = {name: values[: survey.given] for name, values in made.items()}
        verdict = _wholes(truths, made, strict, snr_db) | _wholes(given, own, strict, snr_db)
        return (verdict | _parts(given, own, criteria, deviations, snr_db)).margin_db - _SPARE_DB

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
    return replace(
        planned, plan=fitter.plan, codings=(fitter.entering, fitter.leaving), deviations=deviations
    )


@dataclass(frozen=True)
class Trial:
    """A fit, judged on some frames."""

    planned: Planned
    verdict: Verdict
    snr_db: float


@dataclass(frozen=True)
class Fitted:
    """A float model's `real` plan, fitted to `wanted_db`."""

    real: Planned
    wanted_db: float
    interval: int
    input_grid: tuple[int, int] | None

    def _trial(self, planned: Planned, frames: Frames, *, unseen: bool = False) -> Trial:
        """Against the model in onnxruntime."""
        criteria, wanted_db = output_criteria(planned.net.model), self.wanted_db
        truths = float_results(planned.net.model.graph, frames, criteria)
        results = planned.to_tensors(planned.results(frames))
        whole = measured = _wholes(truths, results, criteria, wanted_db)
        if unseen:
            forgiven = _forgiven(truths, results, planned.deviations, wanted_db)
            whole = _wholes(truths, forgiven, criteria, wanted_db - _UNSEEN_DB)
        verdict = whole if whole.poor else _parts(truths, results, criteria, planned.deviations, wanted_db)
        return Trial(planned, verdict, measured.snr_db)

    def _fitted(self, frames: Frames, spare_db: float = 0) -> Trial:
        return self._trial(
            _fit(self.real, frames, self.wanted_db + spare_db, self.interval, self.input_grid), frames
        )

    def _advice(self, frames: Frames, option: str, **changes: Any) -> Cure[Trial]:
        return Cure(lambda _: replace(self, **changes)._fitted(frames), option)

    def to(self, frames: Frames, *, accept_loss: bool) -> Trial:
        """The fit to `frames`, unless it falls short."""
        trial = self._fitted(frames)
        # The search sees only some of many large frames.
        cures: list[Cure[Trial]] = [Cure(lambda _: self._fitted(frames, _SECOND_TRY_DB))]
        if self.input_grid:
            cures.append(self._advice(frames, "leaving out --input-grid", input_grid=None))
        if 2 <= trial.snr_db < self.wanted_db:
            lower = int(trial.snr_db) - 1
            cures.append(self._advice(frames, f"--snr {lower}", wanted_db=lower))
        return settle(trial, cures, source=self.real.net.source, accept_loss=accept_loss)

    def snr_on(self, planned: Planned, frames: Frames, name: str, *, accept_loss: bool) -> float:
        """Of a fit that was made for other frames, unless it is too low."""
        trial, cure = self._trial(planned, frames, unseen=True), self._advice(frames, f"--calibration {name}")
        return settle(trial, [cure], source=self.real.net.source, accept_loss=accept_loss).snr_db

"""Rank a subject's statistics among those of left-out training subjects."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats

MIN_LEFT_OUT_COUNT = 5
_MIN_LOG_SPREAD = 0.1
_SUSPECT_SCORE, _SMALL_SAMPLE_TERM = 3.0, 9.0
"""A subject is atypical beyond a score of 3 + 9 / L, as L subjects give only a rough spread."""


class Ranking(NamedTuple):
    """The `percentile` from 0 to 100, and each statistic's severity: above 1 is atypical."""

    percentile: float = np.nan
    severities: Mapping[str, float] = MappingProxyType({})

    def merge_with(self, other: Ranking) -> Ranking:
        percentile = float(np.fmax(self.percentile, other.percentile))
        return Ranking(percentile, {**self.severities, **other.severities})


def rank_statistics(statistics: Mapping[str, Floats]) -> Ranking:
    """Rank the last value of each of the positive `statistics` (L + 1,) among the L others.

    A subject's score is the largest of its robustly standardised log-statistics.
    """
    logs = np.log(np.maximum(list(statistics.values()), 1e-300))
    if (count := logs.shape[1] - 1) < MIN_LEFT_OUT_COUNT:
        return Ranking()
    # Including the subject makes all L + 1 exchangeable, and clipping limits what one can do.
    centred = logs - np.median(logs, axis=1, keepdims=True)
    deviations = np.abs(centred)
    deviations = np.minimum(deviations, 3.5 * np.median(deviations, axis=1, keepdims=True))
    spreads = np.sqrt(np.pi / 2) * deviations.mean(axis=1, keepdims=True)
    standardised = centred / np.maximum(spreads, _MIN_LOG_SPREAD)
    scores = standardised.max(axis=0)
    severities = standardised[:, -1].clip(0) / (_SUSPECT_SCORE + _SMALL_SAMPLE_TERM / count)
    percentile = 100 * _estimate_cdf(np.sort(scores[:-1]), scores[-1])
    return Ranking(percentile, dict(zip(statistics, severities.tolist(), strict=True)))


def _estimate_cdf(sample: Floats, value: float) -> float:
    """Interpolate the ranks k / (L + 1) of the sorted `sample` (L,), with exponential tails."""
    step = 1 / (len(sample) + 1)
    tail_scale = max(sample[len(sample) // 2 :].mean() - sample[len(sample) // 2], 0.1)
    if value > sample[-1]:
        return float(1 - step * np.exp((sample[-1] - value) / tail_scale))
    if value < sample[0]:
        return float(step * np.exp((value - sample[0]) / tail_scale))
    return float(np.interp(value, sample, step * np.arange(1, len(sample) + 1)))

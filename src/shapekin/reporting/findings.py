"""The text at the top of a report: its main finding and its headline numbers."""

import numpy as np

from shapekin.analysis.comparison_result import (
    SIGNIFICANCE_LEVEL,
    SIZE_FREE_ALIGNMENTS,
    Comparison,
    Contrast,
)
from shapekin.analysis.screening import is_fitted
from shapekin.arrays import Floats
from shapekin.errors import format_list
from shapekin.model.shape_model import ShapeModel
from shapekin.reporting.content import ReportContent

MAX_PERCENTILE = 99.9
"""A higher percentile is shown as this, as in the reasons of a suspect."""

_ATYPICAL_PERCENTILE = 95


def is_posterior(model: ShapeModel) -> bool:
    """Return whether `model` is the distribution of one prediction, which is its only subject."""
    return "posterior" in model.provenance


def list_findings(content: ReportContent) -> list[str]:
    """Return a sentence for each requested test, and for the predictions of a fitted file.

    Without either, describe the variation. An exploratory test is never a finding.
    """
    model = content.model
    if is_posterior(model):
        spread = _format_length(content, float(np.sqrt((model.std**2).sum() / len(model.mean))))
        return [
            f"This is a prediction, given {model.provenance['posterior']['evidence']}. Its modes "
            f"are what remains uncertain: {spread} at a point, as a root mean square."
        ]
    findings = [] if content.is_exploratory else list(map(_describe_test, content.comparisons))
    findings += filter(None, [_describe_percentiles(content), _describe_reconstructions(content)])
    return findings or _describe_variation(content)


def list_statistics(content: ReportContent) -> list[tuple[str, str]]:
    """Return the value and the label of each headline number."""
    model, evaluation = content.model, content.evaluation
    statistics = [(f"{len(model.mean):,}", "points")]
    if mode_count := _count_sufficient_modes(content):
        statistics.append((f"{mode_count} of {len(model.std)}", "modes explain 95%"))
    if is_posterior(model):  # the errors would compare the prediction with itself
        return statistics
    statistics.insert(0, (f"{len(model.ids):,}", "subjects" if len(model.ids) > 1 else "subject"))
    errors = (evaluation.subjects["to_rebuilt"] + evaluation.subjects["from_rebuilt"]) / 2
    if len(errors := errors[np.isfinite(errors)]):
        label = content.format_length_label("median surface error")
        statistics.append((f"{np.median(errors):.2g}", label))
    if np.isfinite(evaluation.landmark_error):
        label = content.format_length_label("landmark error")
        statistics.append((f"{evaluation.landmark_error:.3g}", label))
    return statistics


def _describe_test(comparison: Comparison) -> str:
    response = f"the field {comparison.field}" if comparison.field else "shape"
    response += f" of the part {comparison.part}" if comparison.part else ""
    term = comparison.by
    if comparison.where:
        conditions = (f"{name} = {' or '.join(cells)}" for name, cells in comparison.where.items())
        term += f" where {' and '.join(conditions)}"
    if comparison.adjust:
        term += f", adjusted for {', '.join(comparison.adjust)}"
    evidence = f"p = {comparison.p_value:.2g}, {comparison.subjects:,} subjects"
    if not comparison.field:
        evidence += (
            f", size {'removed' if comparison.align in SIZE_FREE_ALIGNMENTS else 'included'}"
        )
    if not comparison.p_value <= SIGNIFICANCE_LEVEL:
        return f"The test found no evidence that {response} varies with {term} ({evidence})."
    sentence = (
        f"{response[0].upper()}{response[1:]} varies with {term} ({evidence}; "
        f"{comparison.effect_size:.1%} of {comparison.effect_size_of})."
    )
    # Only a point that is significant by itself supports a statement on the size of the effect.
    tests: list[Contrast | Comparison] = [*comparison.contrasts] or [comparison]
    peaks = {
        name: np.abs(values[test.points["p_corrected"] <= SIGNIFICANCE_LEVEL]).max(initial=0)
        for (name, values), test in zip(comparison.displacement.items(), tests, strict=True)
    }
    name = max(peaks, key=peaks.__getitem__)
    if peaks[name]:
        effect = f"{peaks[name]:.3g} {comparison.format_map_unit()}"
        contrast = f", in the contrast {name}" if comparison.contrasts else ""
        sentence += f" The largest effect at a significant point is {effect}{contrast}."
    elif comparison.contrasts and all(c.p_value > SIGNIFICANCE_LEVEL for c in comparison.contrasts):
        sentence += " No single contrast is significant."
    if comparison.suspects:
        sentence += f" The test includes the suspects {format_list(list(comparison.suspects))}."
    return sentence


def _describe_percentiles(content: ReportContent) -> str | None:
    percentiles = content.model.subject_arrays.get("percentile", np.empty(0))
    if not (known_count := np.isfinite(percentiles).sum()):
        return None
    row = np.nanargmax(percentiles)
    name, percentile = (
        content.model.ids[row],
        f"percentile {min(percentiles[row], MAX_PERCENTILE):.1f}",
    )
    if known_count == 1:
        return f"{name} is at {percentile} of the model's population, where 100 is most atypical."
    atypical_count = (percentiles > _ATYPICAL_PERCENTILE).sum()
    return (
        f"{atypical_count:,} of {known_count:,} subjects {'is' if atypical_count == 1 else 'are'} "
        f"more atypical than {_ATYPICAL_PERCENTILE}% of the model's population. "
        f"The most atypical is {name}, at {percentile}."
    )


def _describe_reconstructions(content: ReportContent) -> str | None:
    arrays = content.model.subject_arrays
    if not {"observed", "uncertainty"} <= arrays.keys() or arrays["observed"].all():
        return None
    is_predicted = ~arrays["observed"]
    count = is_predicted.any(axis=1).sum()
    subjects = (
        "1 subject is a reconstruction" if count == 1 else f"{count:,} subjects are reconstructions"
    )
    error = _format_length(content, float(np.median(arrays["uncertainty"][is_predicted])))
    return f"{subjects}. The median uncertainty of a point that was not observed is {error}."


def _describe_variation(content: ReportContent) -> list[str]:
    fractions: Floats = content.compute_variance_fractions()
    if not len(fractions):
        return []
    variance = "the model's variance" if is_fitted(content.model) else "the variance"
    sentence = f"Mode 1 explains {fractions[0]:.1%} of {variance}"
    if (mode_count := _count_sufficient_modes(content)) > 1:
        sentence += f", and {mode_count} modes explain 95%"
    model, reasons = content.model, content.evaluation.reasons
    squared_scores = model.scores[:, 0] ** 2
    suspect_sum = squared_scores[[subject_id in reasons for subject_id in model.ids]].sum()
    is_dominated = 2 * len(reasons) < len(model.ids) and 2 * suspect_sum > squared_scores.sum()
    if is_dominated and not is_fitted(model):
        suspects = "The suspects account" if len(reasons) > 1 else "The suspect accounts"
        sentence += f". {suspects} for {suspect_sum / squared_scores.sum():.0%} of mode 1"
    return [f"{sentence}."]


def _count_sufficient_modes(content: ReportContent) -> int:
    """Return the number of modes that explain 95% of the variance, or 0 if all explain less."""
    sufficient = np.flatnonzero(np.cumsum(content.compute_variance_fractions()) >= 0.95)
    return int(sufficient[0]) + 1 if sufficient.size else 0


def _format_length(content: ReportContent, length: float) -> str:
    return f"{length:.3g} {content.model.units or 'input units'}"

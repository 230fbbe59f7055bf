"""Detection of suspects: subjects with outlying correspondence measures, or doubtful inputs."""

from dataclasses import dataclass

import numpy as np

from shapekin.analysis.fit_doubts import screen_fitted_subjects
from shapekin.analysis.screening import SubjectMeasures, is_fitted, screen_subjects
from shapekin.arrays import Floats
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.model.shape_model import HOLLOW_NOTE, UNCERTAIN_FRAME_NOTE, ShapeModel
from shapekin.registration.candidates import MIN_MARGIN, MIRROR_MARGIN, POSE_MARGIN

_MAX_HOLLOW_AREA_RATIO = 1.2
"""Over that of the hollow subjects, the relative area at which a subject has an inner surface."""

_NOTE_SEVERITY = 2.0
"""The severity of a subject whose reader noted an uncertain frame."""

_MIN_COHORT_SIZE = 5
"""The minimum number of subjects from which outlier thresholds are estimated."""

_MAX_MEDIAN_FOLDED_PERCENT = 10
_WIDE_GAP, _COMMON_GAP_FRACTION = 2, 0.2
"""If this fraction of a cohort has gaps of this many spacings, the verdict reports the group."""

_MAX_LISTED_REASONS, _MAX_LISTED_IDS = 3, 10


@dataclass(frozen=True, eq=False)
class OutlierReport:
    severity: Floats
    """(N,): the largest ratio of a measure to its threshold. Above 1, the subject is a suspect."""
    reasons: dict[str, list[str]]
    """The reasons for each suspect. Suspects and reasons are sorted by descending severity."""
    verdict: str
    """One line on the model's quality, which names the suspects."""


def compute_verdict(model: ShapeModel) -> str:
    """Return the one-line quality summary that is printed after a build."""
    return detect_outliers(model, screen_subjects(model)).verdict


def find_suspects(model: ShapeModel) -> dict[str, list[str]]:
    """Return the reasons for each suspect, by descending severity."""
    return detect_outliers(model, screen_subjects(model)).reasons


def detect_outliers(model: ShapeModel, measures: SubjectMeasures) -> OutlierReport:
    """Compare each subject's `measures` with thresholds that are derived from the cohort."""
    gap, folded, distance = measures.gap, measures.folded, measures.distance
    sizes = np.where(measures.size > 0, measures.size, np.nan)
    relative_distance, size_ratio = distance / sizes, sizes / _compute_finite_median(sizes)
    log_size_ratio = np.abs(np.log(size_ratio))
    max_distance = _compute_fitted_threshold(model)
    min_gap = max(_compute_gap_floor(gap), model.provenance.get("tolerated_gap", 0))
    pose_margins, mirror_margins = (
        model.subject_arrays.get(key, np.full(len(sizes), np.inf))
        for key in (POSE_MARGIN, MIRROR_MARGIN)
    )
    frame_notes = _find_notes(model, UNCERTAIN_FRAME_NOTE)
    area_ratios = _compare_with_hollow_subjects(model, sizes)
    landmark_severities, landmark_reasons = _screen_landmarks(model, sizes)
    fit_severities, list_fit_reasons = screen_fitted_subjects(model)
    severities = np.nan_to_num(
        [
            folded / _compute_threshold(folded, factor=4, minimum=5, maximum=25),
            gap / _compute_threshold(gap, factor=1.75, minimum=min_gap, maximum=4),
            relative_distance
            / _compute_threshold(
                relative_distance, factor=2.75, minimum=0.01, maximum=max_distance
            ),
            log_size_ratio / _compute_threshold(log_size_ratio, factor=6, minimum=np.log(1.5)),
            MIN_MARGIN / pose_margins,
            MIN_MARGIN / mirror_margins,
            [_NOTE_SEVERITY * bool(note) for note in frame_notes],
            np.log(area_ratios) / np.log(_MAX_HOLLOW_AREA_RATIO),
            landmark_severities,
            *fit_severities,
        ]
    )
    median_distance = _compute_finite_median(distance)
    median_note = (
        f", against a median of {median_distance:.3g}" if len(sizes) >= _MIN_COHORT_SIZE else ""
    )

    def list_reasons(row: int) -> list[str]:
        messages = [
            f"{folded[row]:.0f}% of its triangles are folded",
            f"its points leave a gap of {gap[row]:.1f} spacings",
            f"its distance from the model is {distance[row]:.3g}{median_note}",
            f"it is {size_ratio[row]:.2g} times the median size",
            f"its pose is uncertain, with a margin of {pose_margins[row]:.2f}; check it in the "
            "report, and if it is wrong, give it the other scans' orientation or exclude it",
            f"its side is uncertain, with a margin of {mirror_margins[row]:.2f}; give it a `side`, "
            "or pass `--mirror sides` for a midline shape",
            frame_notes[row],
            f"it has {area_ratios[row]:.1f} times the relative area of the hollow subjects, so its "
            "cavity is probably open and its inner surface is modelled; close or fill the cavity",
            landmark_reasons[row],
            *list_fit_reasons(row),
        ]
        return [messages[k] for k in np.argsort(-severities[:, row]) if severities[k, row] > 1]

    severity = severities.max(axis=0)
    severity_order = np.argsort(-severity, kind="stable")
    reasons = {model.ids[row]: list_reasons(row) for row in severity_order if severity[row] > 1}
    verdict = (
        _format_suspects(reasons, len(model.ids))
        if reasons
        else _format_no_suspects(model, measures)
    )
    if _has_tolerated_gaps(model, gap):
        wide_count = (gap > _WIDE_GAP).sum()
        subjects = "1 subject" if wide_count == 1 else f"{wide_count} subjects"
        verdict += f"; in {subjects} the points leave gaps of over {_WIDE_GAP} spacings"
    if not len(model.std):
        verdict += "; the model has no modes, as it found no variation above the noise"
    return OutlierReport(severity, reasons, verdict)


def _find_notes(model: ShapeModel, text: str) -> list[str]:
    """Return each subject's first note that contains `text`, or ""."""
    rows = model.notes or [()] * len(model.ids)
    return [next((note for note in notes if text in note), "") for notes in rows]


def _compare_with_hollow_subjects(model: ShapeModel, sizes: Floats) -> Floats:
    """Return area / size² (N,), over its median in the subjects whose cavity was dropped, or 1."""
    is_hollow = np.array(_find_notes(model, HOLLOW_NOTE)) != ""
    if not is_hollow.any() or "area" not in model.subject_arrays:
        return np.ones(len(sizes))
    relative_areas = model.subject_arrays["area"] / sizes**2
    ratios = relative_areas / _compute_finite_median(relative_areas[is_hollow])
    return np.where(is_hollow, 1, np.fmax(ratios, 1))


def _screen_landmarks(model: ShapeModel, sizes: Floats) -> tuple[Floats, list[str]]:
    """Return each subject's severity and reason, by its landmarks' distances from its surface."""
    if not model.landmarks:
        return np.zeros(len(sizes)), [""] * len(sizes)
    from shapekin.analysis.landmark_distances import screen_landmarks

    return screen_landmarks(model, sizes)


def _compute_threshold(
    values: Floats, factor: float, minimum: float, maximum: float = np.inf
) -> float:
    """Return the larger of `factor` × median and median + 5 robust standard deviations.

    The result is clipped to [`minimum`, `maximum`], and is `maximum` for too few finite `values`.
    """
    if np.isfinite(values).sum() < _MIN_COHORT_SIZE:
        return maximum
    median = _compute_finite_median(values)
    deviation = 1.4826 * _compute_finite_median(np.abs(values - median))  # MAD as Gaussian σ
    return min(max(factor * median, median + 5 * deviation, minimum), maximum)


def _has_common_gaps(gap: Floats) -> bool:
    """Return whether wide gaps are a property of the cohort, rather than of a few outliers."""
    wide_count = (gap > _WIDE_GAP).sum()
    return bool(wide_count >= max(_MIN_COHORT_SIZE, _COMMON_GAP_FRACTION * len(gap)))


def _has_tolerated_gaps(model: ShapeModel, gap: Floats) -> bool:
    """Return whether there are wide gaps that make no suspects, which the verdict then counts."""
    is_tolerated = (gap > _WIDE_GAP) & (gap <= model.provenance.get("tolerated_gap", 0))
    return _has_common_gaps(gap) or bool(is_tolerated.any())


def compute_tolerated_gap(model: ShapeModel) -> float:
    """Return the gap that is normal for a subject that is fitted to `model`.

    A few fitted subjects cannot show that the anatomy has a cavity which the points miss.
    """
    if is_fitted(model):
        return model.provenance.get("tolerated_gap", 0.0)
    gaps = np.sort(np.nan_to_num(model.subject_arrays.get("gap", np.zeros(1))))
    # One subject may have failed, so the second widest gap is the least that counts.
    return 1.25 * float(gaps[max(min(len(gaps) * 9 // 10, len(gaps) - 2), 0)])


def _compute_gap_floor(gap: Floats) -> float:
    """Return the gap that any subject may have. The median ignores a group with wide gaps."""
    return 1.5 * (_compute_finite_median(gap[gap > _WIDE_GAP]) if _has_common_gaps(gap) else 1)


def _compute_fitted_threshold(model: ShapeModel) -> float:
    """Return the distance, over size, above which a fitted subject is a suspect in any cohort."""
    if not (is_fitted(model) and len(model.std)):
        return np.inf
    # A new subject's residual is about as large as the variation in the last half of the modes.
    trailing_rms = np.linalg.norm(model.std[len(model.std) // 2 :]) / np.sqrt(len(model.mean))
    return max(5 * trailing_rms / (compute_rms_radius(model.mean) or np.inf), 0.02)


def _compute_finite_median(values: Floats) -> float:
    """Return the median of the finite `values`, or NaN without the warning of np.nanmedian."""
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else np.nan


def _format_suspects(reasons: dict[str, list[str]], subject_count: int) -> str:
    suspects = list(reasons)
    entries = [f"{name} ({reasons[name][0]})" for name in suspects[:_MAX_LISTED_REASONS]]
    entries += suspects[_MAX_LISTED_REASONS:_MAX_LISTED_IDS]
    noun = "suspect" if len(suspects) == 1 else "suspects"
    line = f"{len(suspects)} {noun} of {subject_count}: {', '.join(entries)}"
    if len(suspects) > _MAX_LISTED_IDS:
        line += f" and {len(suspects) - _MAX_LISTED_IDS} more, which `shapekin evaluate` lists"
    return line


def _format_no_suspects(model: ShapeModel, measures: SubjectMeasures) -> str:
    folded, gap = _compute_finite_median(measures.folded), _compute_finite_median(measures.gap)
    line = (
        "Poor correspondence, but no suspects"
        if folded > _MAX_MEDIAN_FOLDED_PERCENT
        else "Incomplete coverage, but no suspects"
        if _has_tolerated_gaps(model, measures.gap)
        else "No suspects"
    )
    medians = ((folded, f"{folded:.1f}% folded"), (gap, f"gap {gap:.2f} spacings"))
    if available := [text for value, text in medians if np.isfinite(value)]:
        line += f" (median {', '.join(available)})"
    if len(model.ids) < _MIN_COHORT_SIZE and not is_fitted(model):
        line += "; too few subjects to detect outliers"
    return line

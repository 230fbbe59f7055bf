"""Quality measures of a model and of each of its subjects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shapekin.analysis.arguments import ModelLike, as_model, check_threads
from shapekin.analysis.curves import Curves, compute_curves
from shapekin.analysis.frames import realign_model
from shapekin.analysis.landmarks import compute_landmark_errors
from shapekin.analysis.parts import part_modes
from shapekin.analysis.reconstruction import compute_surface_errors, decimate_rest_surfaces
from shapekin.analysis.records import to_json_values
from shapekin.analysis.screening import screen_subjects
from shapekin.analysis.suspects import detect_outliers
from shapekin.arrays import Floats
from shapekin.errors import check_integer
from shapekin.geometry.surface import Surface
from shapekin.model.tabular import Columns, TabularResult, format_html_table
from shapekin.parallel.threads import open_thread_pool


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Curves, TabularResult):
    """A model's curves and its subjects' measures. An unavailable measure is NaN."""

    ids: tuple[str, ...]
    align: str
    units: str | None
    subjects: Mapping[str, Floats]
    """Each (N,): `gap`, `folded`, `distance`, `to_rebuilt`, `from_rebuilt`, `landmark_error`, and
    `severity`, which exceeds 1 for a suspect."""
    reasons: Mapping[str, list[str]]
    """The reasons for each suspect, by descending severity."""
    landmarks: Mapping[str, float]
    """Each landmark's mean leave-one-out transfer error."""
    landmark_error: float
    parts: Mapping[str, Floats]
    """With several parts, the variances of the modes `within` and `between` them."""
    verdict: str
    template: Mapping[str, Surface]
    """The decimated mean surface, or else template, from which the surfaces were reconstructed."""

    @property
    def suspects(self) -> list[str]:
        """The ids of the subjects whose severity exceeds 1, by descending severity."""
        return list(self.reasons)

    @property
    def worst_first(self) -> list[int]:
        """The rows of all subjects, by descending severity."""
        return np.argsort(-self.subjects["severity"], kind="stable").tolist()

    def record(self) -> dict[str, Any]:
        """Return `suspects` and all fields except `template` as JSON values."""
        fields = {name: value for name, value in vars(self).items() if name != "template"}
        return to_json_values({"suspects": self.suspects, **fields})

    def get_columns(self) -> Columns:
        """Return the subjects' measures by id, with `suspect` and its `reasons`."""
        reasons = ["; ".join(self.reasons.get(subject_id, ())) for subject_id in self.ids]
        is_suspect = list(map(bool, reasons))
        return {"id": self.ids, **self.subjects, "suspect": is_suspect, "reasons": reasons}

    def _repr_html_(self) -> str:
        lines = {"verdict": self.verdict, "subjects": len(self.ids), "alignment": self.align}
        if mode_count := len(self.generalization):
            units = f" {self.units}" if self.units else ""
            lines[f"with {mode_count} modes"] = (
                f"compactness {self.compactness[mode_count - 1]:.1%}, "
                f"generalization {self.generalization[-1]:.3g}{units}, "
                f"specificity {self.specificity[-1]:.3g}{units}"
            )
        return format_html_table("Evaluation", lines)

    def __repr__(self) -> str:
        return f"<Evaluation: {self.verdict}>"


def evaluate(
    model: ModelLike, *, align: str | None = None, modes: int = 32, threads: int | None = None
) -> Evaluation:
    """Return the quality measures of `model` (a ShapeModel or a path) and of each subject.

    Generalization and specificity are computed for up to `modes` modes. `align` overrides the
    alignment for the curves; the subjects' measures do not depend on it.
    """
    check_integer("modes", modes, 1)
    check_threads(threads)
    model = as_model(model)
    with open_thread_pool(threads) as pool:
        aligned = realign_model(replace(model, dense_parts={}), align)  # only its points are used
        measures = screen_subjects(model)
        outliers = detect_outliers(model, measures)
        template = decimate_rest_surfaces(model)
        landmark_errors = compute_landmark_errors(model, pool)
        part_bases = vars(part_modes(aligned)) if len(model.parts) > 1 else {}
        landmark_means = _compute_nan_mean(landmark_errors, 0).tolist()
        return Evaluation(
            **vars(compute_curves(aligned.world_points, modes, pool)),
            ids=model.ids,
            align=aligned.align,
            units=model.units,
            subjects={
                "severity": outliers.severity,
                "gap": measures.gap,
                "folded": measures.folded,
                "distance": measures.distance,
                **compute_surface_errors(model, template, pool),
                "landmark_error": _compute_nan_mean(landmark_errors, 1),
            },
            reasons=outliers.reasons,
            landmarks=dict(zip(model.landmarks, landmark_means, strict=True)),
            landmark_error=float(_compute_nan_mean(landmark_errors.ravel(), 0)),
            parts={name: basis.std[:modes] ** 2 for name, basis in part_bases.items()},
            verdict=outliers.verdict,
            template=template,
        )


def _compute_nan_mean(values: Floats, axis: int) -> Floats:
    """Return the same as np.nanmean, without its warning for an all-NaN slice."""
    counts = np.isfinite(values).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)

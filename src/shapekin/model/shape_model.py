"""The statistical shape model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shapekin.arrays import Array, Floats, Mask, slices
from shapekin.errors import InputError, check_integer
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.geometry.transforms import Alignment, apply
from shapekin.model.dense_part import DensePart
from shapekin.model.fields import get_point_values, list_fields
from shapekin.model.provenance import Provenance
from shapekin.model.tabular import Columns, Html, format_html_table, make_frame, parse_cells

UNCERTAIN_FRAME_NOTE = "its frame is uncertain"
HOLLOW_NOTE = "is hollow, so only its outer surface was kept"
"""These occur in a subject's `notes`, where the search for suspects looks for them."""


@dataclass(frozen=True, eq=False, repr=False)
class ShapeModel:
    """N subjects of M corresponding points, and their K modes of variation.

    Local points are in the frame of each subject's file. World points are mirrored and aligned.
    """

    ids: tuple[str, ...]
    local_points: Floats
    """(N, M, 3)"""
    transforms: Floats
    """(N, 4, 4): from local to world."""
    mean: Floats
    """(M, 3)"""
    modes: Floats
    """(K, M, 3), orthonormal."""
    std: Floats
    """(K,): the standard deviation along each mode, as a length."""
    scores: Floats
    """(N, K): each subject's coordinates along the modes, as lengths."""
    align: Alignment
    """The class of the transforms from local to world."""
    parts: Mapping[str, int]
    """Each part's number of points, in storage order."""
    template: Mapping[str, Surface]
    """The typical subject's parts, in the world frame."""
    template_points: Floats
    """(M, 3): the typical subject's world points."""
    method: str
    """The method that computed the points; the last one if methods were chained."""
    dense_parts: Mapping[str, DensePart] = field(default_factory=dict)
    """The mean and mode surfaces of each part that has registered surfaces."""
    subject_arrays: Mapping[str, Array] = field(default_factory=dict)
    """Named arrays with a row for each subject, such as `size`, `area` and `volume`."""
    covariates: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each covariate's value for each subject, as a string; "" where it is missing."""
    landmarks: Mapping[str, Floats] = field(default_factory=dict)
    """Each landmark's local position (N, 3); NaN where a subject lacks it."""
    notes: tuple[tuple[str, ...], ...] = ()
    """For each subject, the changes made in preparation."""
    method_arrays: Mapping[str, Array] = field(default_factory=dict)
    """The arrays that the method returned in `Correspondence.arrays`."""
    traces: Mapping[str, Floats] = field(default_factory=dict)
    """Each method's objective after each of its steps."""
    provenance: Provenance = field(default_factory=Provenance)
    """The build configuration (`recipe`), input fingerprints and code versions, as JSON values."""
    units: str | None = None
    """The unit of all lengths, such as "mm", or None if it is unknown."""

    @cached_property
    def world_points(self) -> Floats:
        """(N, M, 3)"""
        return apply(self.transforms, self.local_points)

    @property
    def mirrored(self) -> Mask:
        """(N,): whether each subject's transform includes a reflection."""
        return np.linalg.det(self.transforms) < 0

    @property
    def fields(self) -> dict[str, Array]:
        """Each field at the points (N, M), with NaN where it is missing."""
        return {name: get_point_values(self, name) for name in list_fields(self)}

    @property
    def part_slices(self) -> dict[str, slice]:
        """Each part's slice of the point axis."""
        return dict(zip(self.parts, slices(list(self.parts.values())), strict=True))

    def instance(self, scores: ArrayLike = ()) -> Floats:
        """Return the shape (..., M, 3) with `scores` (..., k) along the first k modes.

        Scores are lengths, as in the attribute `scores`: three standard deviations along the first
        mode is `[3 * model.std[0]]`.
        """
        coefficients = np.atleast_1d(np.asarray(scores, np.float64))
        if coefficients.shape[-1] > len(self.std):
            raise InputError(
                f"got {coefficients.shape[-1]} scores for a model of {len(self.std)} modes"
            )
        return self.mean + np.tensordot(coefficients, self.modes[: coefficients.shape[-1]], 1)

    def sample(self, count: int = 1, *, seed: int | np.random.Generator | None = None) -> Floats:
        """Return random shapes (count, M, 3) drawn from the model's Gaussian distribution."""
        check_integer("count", count, 0)
        draws = np.random.default_rng(seed).standard_normal((count, len(self.std)))
        return self.instance(draws * self.std)

    def surface(self, scores: ArrayLike = ()) -> Surface:
        """Return the surface of the shape with `scores` (k,), by default the mean."""
        from shapekin.model.dense_surfaces import make_instance_surfaces

        if np.ndim(scores) > 1:
            raise InputError(f"scores must have shape (k,), got {np.shape(scores)}")
        score_rows = np.asarray(scores, np.float64).reshape(1, -1)
        if not np.isfinite(score_rows).all():
            raise InputError(f"scores must be finite, got {score_rows[0]}")
        return join_surfaces(
            [make_instance_surfaces(self, part, score_rows)[0] for part in self.parts]
        )

    def surfaces(self, shapes: ArrayLike) -> list[Surface]:
        """Return the model's surface through each of `shapes` (n, M, 3), such as `sample`'s.

        All results have the same faces.
        """
        from shapekin.model.dense_surfaces import reconstruct_surfaces

        targets = np.asarray(shapes, np.float64)
        if targets.shape[1:] != self.mean.shape or not np.isfinite(targets).all():
            raise InputError(
                f"shapes must be finite and (n, {len(self.mean)}, 3), got shape {targets.shape}"
            )
        by_part = [reconstruct_surfaces(self, part, targets) for part in self.parts]
        return [join_surfaces(list(parts)) for parts in zip(*by_part, strict=True)]

    def get_registered_surface(self, id: str) -> Surface:
        """Return the registered surface of the subject `id`, in its file's frame.

        Vertex k corresponds across subjects. The faces are wound outward, so they are reversed for
        a mirrored subject. A part that is not in `dense_parts` is the warped template. A fitted
        subject's fields include its `deviation`, or what was `observed` and the `uncertainty`.
        """
        from shapekin.model.dense_surfaces import make_subject_surfaces
        from shapekin.model.predictions import PredictionFields

        row = self._find_row(id)
        return join_surfaces(
            [
                PredictionFields(self, part).add_fields(
                    make_subject_surfaces(self, part, [row])[0], row
                )
                for part in self.parts
            ]
        )

    def get_missing_piece(self, id: str) -> Surface | None:
        """Return the closed surface of what the completed subject `id` lacked, or None.

        It is in the frame of the subject's file.
        """
        from shapekin.model.missing_pieces import decode_missing_piece

        return decode_missing_piece(self, self._find_row(id))

    def compute_posterior(
        self,
        shape: Any = None,
        *,
        landmarks: Any = None,
        points: Any = None,
        covariates: Mapping[str, object] | None = None,
        side: str | None = None,
        noise: float | Mapping[str | int, float] | None = None,
        in_world_frame: bool = False,
    ) -> ShapeModel:
        """Return the model of the shapes that agree with the evidence of one subject.

        `shape` is a fragment, as a path, a mesh or a `Source`, or a mapping from part names to
        fragments. `landmarks` is a file, or maps the model's landmark names to positions. `points`
        maps point indices to positions, or is (M, 3) with NaN where unknown. `noise` is the
        standard deviation of all these positions, or of each by its name or index. `covariates`
        maps columns to values. The evidence may be in any pose, unless `in_world_frame`.

        The result is in the frame of the evidence. Its mean and its only subject are the
        prediction, and its modes are what remains uncertain.
        """
        from shapekin.pipeline.posterior import compute_posterior

        return compute_posterior(
            self, shape, landmarks, points, covariates, side, noise, in_world_frame
        )

    def carry(self, points: ArrayLike, source: str | None, target: str | None) -> Floats:
        """Map `points` (..., 3) on one subject to the corresponding positions on another.

        `source` and `target` are subject ids, with points in that subject's local frame, or None
        for the mean. Each point moves with its nearest part. NaN is propagated.
        """
        from shapekin.model.point_transfer import carry_points

        input_points = np.asarray(points, np.float64)
        if input_points.shape[-1:] != (3,):
            raise InputError(f"points must be (..., 3), got {input_points.shape}")
        source_row, target_row = (
            None if name is None else self._find_row(name) for name in (source, target)
        )
        is_finite = np.isfinite(input_points).all(axis=-1)
        result = np.full(input_points.shape, np.nan)
        result[is_finite] = carry_points(self, input_points[is_finite], source_row, target_row)
        return result

    def get_columns(self) -> Columns:
        """Return the table of subjects: ids, covariates, units, measures and scores."""
        computed: dict[str, Any] = {"units": (self.units,) * len(self.ids)} if self.units else {}
        computed |= {name: rows for name, rows in self.subject_arrays.items() if rows.ndim == 1}
        computed |= {f"score_{k}": scores for k, scores in enumerate(self.scores.T, 1)}
        covariates = {name: cells for name, cells in self.covariates.items() if name != "id"}
        # On a name collision, the covariate keeps its name and the computed column gets a prefix.
        return {"id": self.ids, **covariates} | {
            f"shape_{name}" if name in self.covariates else name: values
            for name, values in computed.items()
        }

    def to_frame(self) -> Any:
        """Return the table of subjects as a pandas data frame, indexed by `id`.

        A covariate whose values are all numbers is numeric. Missing values are NaN.
        """
        parsed = {name: parse_cells(cells) for name, cells in self.covariates.items()}
        return make_frame({**self.get_columns(), **parsed, "id": self.ids})

    def _find_row(self, subject_id: str) -> int:
        if subject_id not in self.ids:
            raise InputError(f"the model has no subject {subject_id!r}")
        return self.ids.index(subject_id)

    def _repr_html_(self) -> str:
        """Return an HTML summary for notebooks."""
        summary = {
            "Subjects": len(self.ids),
            "Points": ", ".join(f"{count} on {name}" for name, count in self.parts.items()),
            "Method": f"{self.method}, {self.align} alignment",
            "Covariates": ", ".join(self.covariates) or "none",
            "Modes": len(self.std),
            "Units": self.units or "unknown",
        }
        for mode, fraction in enumerate(self.std[:5] ** 2 / ((self.std**2).sum() or 1), 1):
            bar_style = (
                f"display:inline-block;height:.7em;width:{12 * fraction:.2f}em;background:#2a6f97"
            )
            summary[f"Mode {mode}"] = Html(
                f'<span style="{bar_style}"></span> {fraction:.1%} of their variance'
            )
        return format_html_table("Shape model", summary)

    def __repr__(self) -> str:
        return (
            f"<ShapeModel: {len(self.ids)} subjects, {len(self.mean)} points, "
            f"{len(self.std)} modes, by {self.method}>"
        )

"""The one object through which a model completes and scores subjects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import RLock
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Mask
from shapekin.geometry.cut_faces import find_cut_vertices
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.transforms import apply
from shapekin.model.shape_model import ShapeModel
from shapekin.prediction.cohort import make_design
from shapekin.prediction.deviation import Deviations, DeviationScorer
from shapekin.prediction.evidence import (
    Evidence,
    LandmarkSites,
    compute_scale,
    make_landmark_sites,
)
from shapekin.prediction.learning import learn_prior
from shapekin.prediction.matching import Fragment
from shapekin.prediction.percentiles import MIN_LEFT_OUT_COUNT, rank_statistics
from shapekin.prediction.pose_estimation import PoseEstimate, estimate_pose
from shapekin.prediction.posterior import Posterior
from shapekin.prediction.prior import Prior
from shapekin.prediction.refinement import refine_posterior
from shapekin.prediction.uncertainty import estimate_uncertainty
from shapekin.registration.orientation_vote import PosePrior

_MIN_SCORED_NODES = 16

_CACHES: WeakKeyDictionary[ShapeModel, dict[object, Any]] = WeakKeyDictionary()
_CACHE_LOCK = RLock()


@dataclass(frozen=True, eq=False)
class Completion:
    """A whole subject, in the frame of its evidence, which `to_world` (4, 4) maps to the world."""

    posterior: Posterior
    to_world: Floats
    points: Floats
    """(M, 3)"""
    is_observed: Mask
    uncertainty: Floats
    """(M,): the root mean square error of each point."""
    surfaces: Mapping[str, Surface]
    """The parts that have registered surfaces."""
    missing_vertices: Mapping[str, Mask]


class Predictor:
    """Predicts with `model`, for subjects whose covariates in `columns` are known. Thread-safe.

    What it learns of a model is computed on first use, and is kept as long as the model exists.
    """

    def __init__(
        self, model: ShapeModel, columns: Sequence[str] = (), *, is_pose_fixed: bool = False
    ) -> None:
        """With `is_pose_fixed`, all evidence is in the world frame."""
        self.model, self.columns = model, tuple(columns)
        self.design, self._variant = make_design(model, columns), (self.columns, is_pose_fixed)

    @property
    def prior(self) -> Prior:
        def compute_prior() -> Prior:
            if self._variant[1]:
                return Predictor(self.model, self.columns).prior.remove_pose()
            return learn_prior(self.model, self.design)

        return self._get_cached(("prior", self._variant), compute_prior)

    @property
    def landmark_sites(self) -> LandmarkSites:
        key = "landmarks", self._variant
        return self._get_cached(key, lambda: make_landmark_sites(self.model, self.prior))

    def encode_covariates(self, values: Mapping[str, object], notes: list[str]) -> Floats:
        """Return a subject's row of the design. Append any extrapolation to `notes`."""
        return self.design.encode_values(values, notes) if self.design else np.ones(1)

    def estimate_pose(self, evidence: Evidence, scans: PosePrior) -> PoseEstimate:
        is_signed = all(part.kind == "surface" for part in self.model.template.values())
        return estimate_pose(self.prior, evidence, list(self.model.parts), is_signed, scans)

    def complete_subject(self, evidence: Evidence, estimate: PoseEstimate) -> Completion:
        """Return the subject: on the parts of `evidence`, and predicted elsewhere."""
        from shapekin.prediction.seam import attach_to_fragment  # loads SciPy

        model, prior = self.model, self.prior
        spacing = prior.spacing / compute_scale(estimate.to_world)
        fragments = {
            index: Fragment(evidence.parts[name], spacing, evidence.cut_vertices[name])
            for index, name in enumerate(model.parts)
            if name in evidence.parts
        }
        scorer = self._get_scorer() if fragments else None
        posterior, to_world, is_sunken = refine_posterior(
            prior, scorer, evidence, fragments, estimate
        )
        to_local, expected = np.linalg.inv(to_world), posterior.predict_points(prior.points)
        points, is_observed = apply(to_local, expected), np.zeros(len(expected), bool)
        surfaces, missing_vertices = {}, {}
        for index, (name, rows) in enumerate(model.part_slices.items()):
            fragment = fragments.get(index)
            if dense := model.dense_parts.get(name):
                displacements = self.interpolate_displacements(name, expected - model.mean)
                vertices = apply(to_local, dense.mean + displacements)
                is_missing = np.ones(len(vertices), bool)
                if fragment:
                    is_flat = self._get_cached(
                        ("flat", name), partial(find_cut_vertices, dense.mean_surface)
                    )
                    vertices, is_missing = attach_to_fragment(
                        Surface(vertices, dense.faces),
                        fragment,
                        self._spread_mask(is_sunken, dense.mean),
                        is_flat,
                    )
                surfaces[name], missing_vertices[name] = Surface(vertices, dense.faces), is_missing
                points[rows] = vertices[dense.point_indices]
                is_observed[rows] = ~is_missing[dense.point_indices]
            elif fragment:
                normals = unit(prior.normals[rows] @ to_world[:3, :3])
                matches = fragment.match_points(points[rows], normals)
                is_observed[rows] = matches.is_matched & ~self._spread_mask(
                    is_sunken, model.mean[rows]
                )
                points[rows] = np.where(is_observed[rows, None], matches.projections, points[rows])
        has_relatives = len(prior.cohort.find_relatives(apply(to_world, points))) > 0
        uncertainty = estimate_uncertainty(posterior, estimate.variances, has_relatives)
        uncertainty *= compute_scale(to_local)
        return Completion(
            posterior, to_world, points, is_observed, uncertainty, surfaces, missing_vertices
        )

    def interpolate_displacements(self, part: str, displacements: Floats) -> Floats:
        """Return the displacements (V, 3) of a part's vertices, for those (M, 3) of the points."""
        from shapekin.prediction.vertex_interpolation import VertexInterpolator  # loads SciPy

        interpolator = self._get_cached(
            ("part", part), lambda: VertexInterpolator(self.model, part)
        )
        return interpolator.interpolate_displacements(displacements)

    def score_whole(self, points: Floats, covariates: Floats) -> Deviations:
        """Compare the world `points` (M, 3) of a whole subject with the normal."""
        if not (scorer := self._get_scorer()):
            return Deviations.make_unknown(len(points))
        relatives = self.prior.cohort.find_relatives(points)
        return scorer.score_subject(points, None, covariates, relatives)

    def score_completion(self, completion: Completion, covariates: Floats) -> Deviations:
        """Compare what was observed of a subject with the normal."""
        from shapekin.prediction.seam import dilate_mask

        prior, points = self.prior, apply(completion.to_world, completion.points)
        deviations, posterior = Deviations.make_unknown(len(points)), completion.posterior
        is_scored = completion.is_observed.copy()
        for name, is_missing in completion.missing_vertices.items():
            # Vertices beside the seam have moved along the surface, and a broken rim is no anatomy.
            dense = self.model.dense_parts[name]
            is_near_seam = dilate_mask(dense.faces, dilate_mask(dense.faces, is_missing))
            is_scored[self.model.part_slices[name]] &= ~is_near_seam[dense.point_indices]
        is_mapped = is_scored[prior.node_rows].sum() >= _MIN_SCORED_NODES
        if is_mapped and (scorer := self._get_scorer()):
            deviations = scorer.score_subject(points, is_scored, covariates)
        if not (prior.cohort.is_real and posterior.observations.is_marker.any()):
            return deviations
        misfits = posterior.regression.compute_left_out_misfits() + posterior.compute_noise_misfit()
        misfits = np.append(misfits, posterior.regression.compute_misfit())
        ranking = rank_statistics({"landmarks": np.sqrt(1 + misfits)})
        return deviations._replace(ranking=deviations.ranking.merge_with(ranking))

    def _spread_mask(self, is_marked: Mask, positions: Floats) -> Mask:
        """Return the mask (n,) of the nodes at `positions` (m, 3) on the mean, by nearest node."""
        if not is_marked.any():
            return np.zeros(len(positions), bool)
        return is_marked[KDTree(self.prior.nodes.positions).query(positions)[1]]

    def _get_scorer(self) -> DeviationScorer | None:
        """Return None if the model has too few subjects or points to tell what is normal."""
        prior = self.prior
        if len(prior.cohort.left_out_rows) < MIN_LEFT_OUT_COUNT:
            return None
        if len(prior.node_rows) < _MIN_SCORED_NODES:
            return None
        return self._get_cached(("scorer", self._variant), lambda: DeviationScorer(prior))

    def _get_cached[T](self, key: object, compute: Callable[[], T]) -> T:
        with _CACHE_LOCK:
            cache = _CACHES.setdefault(self.model, {})
            if key not in cache:
                cache[key] = compute()
            return cast(T, cache[key])

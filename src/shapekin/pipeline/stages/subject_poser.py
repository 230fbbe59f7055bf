"""Select a whole new subject's pose on a finished model, by the rules of a build."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.samples import unpack_samples
from shapekin.arrays import Floats
from shapekin.geometry.transforms import matrix
from shapekin.model.shape_model import ShapeModel
from shapekin.prepare.contours import sample_upright
from shapekin.registration.candidates import CLOSE_COST_RATIO, PoseCandidates, PoseChoice
from shapekin.registration.features import move_features
from shapekin.registration.orientation_vote import (
    PosePrior,
    estimate_prior,
    find_agreeing_poses,
    find_shared_orientation,
)
from shapekin.registration.pose_samples import PoseSamples, make_features, to_shape_motions
from shapekin.registration.pose_search import search_poses
from shapekin.registration.references import (
    MAX_REFERENCES,
    Reference,
    compare_candidates,
    make_reference,
    select_evenly,
    stack_references,
)


class SubjectPoser:
    """Searches poses on the template of `model`, whose subjects are the references. Thread-safe."""

    def __init__(self, model: ShapeModel) -> None:
        self._model = model
        self.template = sample_upright(model.template)
        left, _, right = np.linalg.svd(model.transforms[:, :3, :3])
        # Each subject's rotation or reflection, from its file to the template's principal axes.
        self._poses = matrix(self.template.frame[:3, :3] @ left @ right, np.zeros(3))
        cohort = PoseCandidates(self._poses[:, None], np.ones((len(self._poses), 1)))
        self._prior = estimate_prior(cohort, find_shared_orientation(cohort))

    @property
    def world_prior(self) -> PosePrior:
        """The prior of rotations to the model's world, instead of to the template's axes."""
        if (orientation := self._prior.orientation) is None:
            return self._prior
        return replace(self._prior, orientation=self.template.frame[:3, :3].T @ orientation)

    def search_poses(self, samples: PoseSamples, reflections: Sequence[bool]) -> PoseCandidates:
        return search_poses(samples, self.template.points, reflections, self._prior.orientation)

    def select_motion(
        self, samples: PoseSamples, candidates: PoseCandidates
    ) -> tuple[Floats, PoseChoice]:
        """Return the rigid motion (4, 4) of the best of `candidates` to the model's world."""
        poses = to_shape_motions(candidates.poses, samples.frame, samples.size)
        motions = PoseCandidates(poses, candidates.costs)
        if not self._prior.is_settled(motions):
            costs = compare_candidates(
                samples,
                self.template.points,
                candidates,
                find_agreeing_poses(motions, self._prior.orientation),
                self._references,
                np.arange(len(self._references.points)),
                np.zeros((len(poses), MAX_REFERENCES)),
            )
            motions = motions.replace_costs(costs)
        choice = self._prior.select_pose(motions)
        return np.linalg.inv(self.template.frame) @ motions.poses[choice.row], choice

    def measure_side_conflict(self, samples: PoseSamples, candidates: PoseCandidates) -> float:
        """Return the cost ratio of `candidates`, of one handedness, to the poses of the other."""
        is_mirrored = bool(candidates.is_mirrored[0])
        others = self.search_poses(samples, (not is_mirrored,))
        if candidates.costs.min() * CLOSE_COST_RATIO < others.costs.min():
            return float(candidates.costs.min() / others.costs.min())
        both = PoseCandidates(
            np.concatenate([candidates.poses, others.poses]),
            np.concatenate([candidates.costs, others.costs]),
        )
        motion, choice = self.select_motion(samples, both)
        return float(
            choice.mirror_margin ** (-1 if (np.linalg.det(motion) < 0) == is_mirrored else 1)
        )

    @cached_property
    def _references(self) -> Reference:
        if "samples" not in self._model.subject_arrays:
            return stack_references([make_reference(self.template.points)])
        rows = select_evenly(len(self._model.ids), MAX_REFERENCES)
        return stack_references([make_reference(self._load_features(row)) for row in rows])

    def _load_features(self, row: int) -> Floats:
        """Return the stored samples of the subject in `row`, as features (7, n) in its pose."""
        model = self._model
        points, normals = unpack_samples(model, row)
        nearest = KDTree(np.ascontiguousarray(model.local_points[row])).query(points)[1]
        parts = np.searchsorted(np.cumsum(list(model.parts.values())), nearest, "right")
        features = move_features(make_features(points, normals, parts), self._poses[row])
        if not normals.any():  # a planar contour's features have the normal of its plane
            features[3:6] = self.template.points[3:6]
        return features

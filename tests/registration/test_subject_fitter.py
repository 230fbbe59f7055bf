"""Fitting new shapes and fragments to a finished model."""

from dataclasses import replace

import numpy as np
import pytest

import shapekin
from shapekin.geometry.ellipsoids import ellipsoids
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import MIRROR, apply, fit_transform
from shapekin.model.source import PartSource, Source
from shapekin.pipeline.stages.source_fitter import SourceFitter
from shapekin.prediction.predictor import Predictor

*TRAINING, NEW = bones(13, vertices=1200)
POSE = draw_random_pose(np.random.default_rng(3))


def fit_shape(model, shape, side=None, partial=False):
    source = Source("new", {"shape": PartSource(shape)}, side)
    return SourceFitter(Predictor(model), partial=partial).fit_source(source, {})


@pytest.fixture(scope="module", params=["em", "particles"])
def model(request):
    return shapekin.build(TRAINING, method=request.param, points=256, threads=1)


@pytest.mark.parametrize("align", ["rigid", "similarity", "affine"])
def test_fitting_a_training_subject_recovers_its_scores(model, align):
    model = shapekin.build(TRAINING, method=model.method, points=256, align=align, threads=1)
    result = fit_shape(model, TRAINING[4].transformed(POSE))
    assert np.linalg.norm(result.scores - model.scores[4]) < 0.15 * np.linalg.norm(model.std)
    world = apply(result.transform, result.local_points)
    assert np.linalg.norm(world - model.world_points[4], axis=1).mean() < 0.3
    assert result.arrays["observed"].all()


def test_fit_works_without_the_method_plugin(model):
    result = fit_shape(replace(model, method="not installed"), TRAINING[4].transformed(POSE))
    assert np.abs(result.local_points - apply(POSE, model.local_points[4])).mean() < 0.4


@pytest.mark.parametrize("partial", [False, True])
def test_mirroring_is_decided_by_side_or_by_shape(model, partial):
    model = replace(model, provenance={**model.provenance, "preparation": {"side": "R"}})
    right = fit_shape(model, NEW, partial=partial)
    assert not right.notes and np.linalg.det(right.transform) > 0
    for side in ("L", None):
        result = fit_shape(model, NEW.transformed(POSE @ MIRROR), side, partial)
        assert np.linalg.det(result.transform) < 0
        assert bool(result.notes) == (side is None)
        assert np.abs(result.local_points - apply(POSE @ MIRROR, right.local_points)).mean() < 0.2


def test_deformed_shape_has_larger_residual_and_distance(model):
    normal, deformed = (
        fit_shape(model, Surface(NEW.vertices * [1, 1, depth], NEW.faces)).arrays
        for depth in (1, 1.4)
    )
    assert deformed["residual"] > 3 * normal["residual"]
    assert deformed["mahalanobis"] > normal["mahalanobis"]


@pytest.mark.parametrize("end", [1, -1])
@pytest.mark.parametrize("cloud", [False, True])
def test_fragments_are_completed(model, end, cloud):
    gaps = []
    for bone in bones(15, vertices=1200)[12:]:
        fragment = bone.with_faces(
            bone.faces[(end * bone.vertices[bone.faces, 0]).max(axis=1) < 15]
        )
        fragment = Surface(fragment.at(scatter(fragment, 2000))) if cloud else fragment
        result = fit_shape(model, fragment.transformed(POSE), partial=True)
        points = apply(np.linalg.inv(POSE), result.local_points)
        missing, observed = end * points[:, 0] > 15, result.arrays["observed"]
        mean = apply(fit_transform(model.mean[observed], points[observed], "rigid"), model.mean)
        gap, mean_gap = (
            np.linalg.norm(bone.project(p) - p, axis=1)[missing] for p in (points, mean)
        )
        assert gap.mean() < 0.5
        assert np.mean(observed != missing) > 0.9
        uncertainty = result.arrays["uncertainty"]
        assert uncertainty[missing].mean() > uncertainty[observed].mean()
        assert np.mean(gap < 2 * uncertainty[missing]) > 0.9
        gaps.append([gap.mean(), mean_gap.mean()])
    assert np.less(*np.mean(gaps, axis=0))


def test_new_ellipsoids_are_classified_by_the_first_score():
    shapes, bumped = ellipsoids(24, seed=2)
    model = shapekin.build(shapes[:18], align="affine", points=400, threads=1)
    scores = [fit_shape(model, shape.transformed(POSE)).scores[0] for shape in shapes[18:]]
    assert list(np.sign(scores) == np.sign(model.scores[1, 0])) == list(bumped[18:])


def test_fit_mirrors_the_subjects_that_the_build_mirrored():
    is_left = [index in (1, 4, 6) for index in range(len(TRAINING))]
    shapes = [
        s.transformed(MIRROR) if flag else s for s, flag in zip(TRAINING, is_left, strict=True)
    ]
    model = shapekin.build(shapes, points=128, threads=1)
    assert model.mirrored.tolist() == shapekin.fit(model, shapes).mirrored.tolist() == is_left

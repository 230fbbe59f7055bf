"""`ShapeModel.compute_posterior`."""

from dataclasses import replace

import numpy as np
import pytest
from irregular_bones import build_model, cut_bone, get_landmarks, make_bones, measure_distances

import shapekin
from shapekin.errors import InputError
from shapekin.geometry.synthetic import draw_random_pose
from shapekin.geometry.transforms import MIRROR

POSE = draw_random_pose(np.random.default_rng(0))
BONE = make_bones(1, seed=1)[0]
LANDMARKS = get_landmarks(BONE)


def compute_point_variances(model):
    return np.einsum("k,kmi->m", model.std**2, model.modes**2)


@pytest.mark.parametrize("side", ["R", "L"])
def test_posterior_is_a_model_in_the_frame_of_the_landmarks(side, tmp_path):
    bone = BONE.transformed(POSE @ MIRROR if side == "L" else POSE)
    landmarks = get_landmarks(bone, "abcde")
    posterior = build_model().compute_posterior(landmarks=landmarks, side=side)
    fitted = shapekin.fit(
        build_model(), [shapekin.Source("new", {}, side, landmarks)], partial=True
    )
    assert posterior.mean == pytest.approx(fitted.local_points[0], abs=1e-9)
    uncertainty = fitted.subject_arrays["uncertainty"][0]
    assert compute_point_variances(posterior).sum() == pytest.approx(
        (uncertainty**2).sum(), rel=0.1
    )
    modes = posterior.modes.reshape(len(posterior.std), -1)
    assert modes @ modes.T == pytest.approx(np.eye(len(modes)), abs=1e-6)

    shapekin.save(posterior, tmp_path / "posterior.h5")
    samples = shapekin.sample(tmp_path / "posterior.h5", count=4)
    for index in range(4):
        surface = samples.get_surface(index)
        assert surface.volume == pytest.approx(bone.volume, rel=0.2)
        assert measure_distances(surface, np.array([*landmarks.values()])).max() < 0.8
    shapekin.export(posterior, tmp_path / "landmarks", "landmarks")
    table = np.genfromtxt(tmp_path / "landmarks/prediction.csv", delimiter=",")[1:, 1:4]
    assert table == pytest.approx(np.array([*get_landmarks(bone).values()]), abs=2.5)
    assert not shapekin.evaluate(posterior).suspects
    assert not shapekin.fit(posterior, [shapekin.Source("new", bone, side)]).mirrored.any()


def test_posterior_of_a_fragment_varies_only_where_it_is_missing(tmp_path):
    fragment = cut_bone(BONE, BONE.vertices[:, 0] < 5).transformed(MIRROR)
    posterior = build_model().compute_posterior(fragment, side="L")
    is_observed = posterior.subject_arrays["observed"][0]
    for points in posterior.sample(3, seed=0):
        assert measure_distances(fragment, points[is_observed]).mean() < 0.2
    variances = compute_point_variances(posterior)
    assert variances[~is_observed].mean() > 2 * variances[is_observed].mean()
    volume = posterior.subject_arrays["missing_volume"][0]
    assert posterior.get_missing_piece("prediction").volume == pytest.approx(volume, rel=2e-3)
    for format in ("meshes", "csv", "statismo", "masks"):
        assert shapekin.export(posterior, tmp_path / format, format)
    shapekin.report(posterior, tmp_path / "report.html")


def test_point_in_the_world_frame_is_reached_unless_it_is_noisy():
    model = build_model()
    index = model.mean[:, 0].argmax()
    goal = model.mean[index] * 1.1
    exact, noisy = (
        model.compute_posterior(points={index: goal}, noise=noise, in_world_frame=True)
        for noise in (None, {index: 100.0})
    )
    assert exact.mean[index] == pytest.approx(goal, abs=0.05)
    assert noisy.mean == pytest.approx(model.mean, abs=0.05)
    assert compute_point_variances(exact)[index] < 0.01 * compute_point_variances(noisy)[index]


def test_array_of_points_has_nan_for_the_unknown_ones():
    truth = shapekin.fit(build_model(), [BONE.transformed(POSE)]).local_points[0]
    known = np.where(np.arange(len(truth))[:, None] % 4, truth, np.nan)
    posterior = build_model().compute_posterior(points=known, side="R")
    assert np.linalg.norm(posterior.mean - truth, axis=1).mean() < 0.25


def test_covariates_alone_give_the_least_squares_prediction():
    model = build_model()
    ages = 50 + 2 * model.scores[:, 0] / model.std[0] + np.random.default_rng(0).normal(size=16)
    model = replace(model, covariates={"age": tuple(map(str, ages))})
    posterior = model.compute_posterior(covariates={"age": 52})
    design, shapes = np.column_stack([np.ones(16), ages]), model.world_points.reshape(16, -1)
    coefficients, squared_residuals = np.linalg.lstsq(design, shapes)[:2]
    assert posterior.mean.ravel() == pytest.approx([1, 52] @ coefficients, abs=1e-6)
    assert 1 < (posterior.std**2).sum() / (squared_residuals.sum() / 14) < 1.35
    assert posterior.provenance["posterior"] == {"evidence": "age=52"}


def test_posterior_names_no_training_subject(tmp_path):
    shapekin.save(build_model().compute_posterior(landmarks=LANDMARKS), tmp_path / "posterior.h5")
    assert b'"s1' not in (tmp_path / "posterior.h5").read_bytes()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"landmarks": {"a": [0, 0, 0]}}, "do not fix a pose"),
        ({"landmarks": LANDMARKS | {"screw": [0, 0, 0]}}, "lacks the landmarks screw"),
        ({"landmarks": {"a": [0, 0]}}, "three numbers"),
        ({"landmarks": "absent.csv"}, "absent.csv"),
        ({"landmarks": LANDMARKS, "noise": -1}, "noise must be"),
        ({"landmarks": LANDMARKS, "noise": {"z": 1}}, "noise has 'z'"),
        ({"landmarks": LANDMARKS, "side": "up"}, "expected L or R"),
        ({"points": {512: [0, 0, 0]}}, "indices from 0 to 511"),
        ({"points": np.zeros((5, 3))}, r"\(512, 3\)"),
        ({"points": "abc"}, "points must"),
        ({"covariates": ["age"]}, "covariates must map"),
        ({"covariates": {"age": 3}}, "no column 'age'"),
    ],
)
def test_invalid_evidence_is_an_error(keywords, message):
    with pytest.raises(InputError, match=message):
        build_model().compute_posterior(**keywords)

import dataclasses

import h5py
import numpy as np
import pytest

import shapekin
from shapekin.geometry.synthetic import bones
from shapekin.model.pca import MAX_MODES, compute_pca


@pytest.fixture(scope="module")
def model():
    base_model = shapekin.build(bones(6, vertices=500), points=40)
    landmarks = {"a/b.c": np.arange(18.0).reshape(6, 3), "é": np.full((6, 3), np.nan)}
    return dataclasses.replace(
        base_model, landmarks=landmarks, covariates={"x/y": ("=1", "é", "", "", "", "")}
    )


def assert_deep_equal(expected, actual):
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_deep_equal(getattr(expected, field.name), getattr(actual, field.name))
    elif isinstance(expected, dict):
        assert list(expected) == list(actual)
        for key in expected:
            assert_deep_equal(expected[key], actual[key])
    else:
        np.testing.assert_equal(expected, actual)


@pytest.mark.parametrize(("subject_count", "point_count"), [(7, 20), (50, 4), (600, 200)])
def test_pca_matches_svd(subject_count, point_count):
    rng = np.random.default_rng(0)
    decay = 1 / np.arange(1, 3 * point_count + 1)
    shapes = (rng.normal(size=(subject_count, 3 * point_count)) * decay).reshape(
        subject_count, point_count, 3
    )
    pca = compute_pca(shapes)
    _, singular_values, axes = np.linalg.svd(
        (shapes - shapes.mean(axis=0)).reshape(subject_count, -1), False
    )
    modes = pca.modes.reshape(len(pca.std), -1)
    assert len(modes) == min(subject_count - 1, 3 * point_count, MAX_MODES)
    assert pca.std[:50] == pytest.approx(
        singular_values[: len(modes)][:50] / np.sqrt(subject_count - 1)
    )
    assert np.allclose(np.abs(np.vecdot(modes[:5], axes[:5])), 1)
    assert np.allclose(modes @ modes.T, np.eye(len(modes)), atol=1e-6)
    assert pca.scores.std(axis=0, ddof=1)[:50] == pytest.approx(pca.std[:50])


def test_samples_match_the_model_standard_deviations(model):
    samples = model.sample(4000, seed=0)
    scores = np.tensordot(samples - model.mean, model.modes, ((1, 2), (1, 2)))
    assert scores.std(axis=0) == pytest.approx(model.std, rel=0.05)
    assert np.array_equal(samples, model.sample(4000, seed=0))
    assert np.allclose(model.instance([2.0]), model.mean + 2 * model.modes[0])
    with pytest.raises(shapekin.InputError, match="9 scores"):
        model.instance(np.zeros(9))


def test_save_and_load_round_trip(model, tmp_path):
    shapekin.save(model, tmp_path / "m.h5")
    assert_deep_equal(model, shapekin.load(tmp_path / "m.h5"))
    with pytest.raises(shapekin.InputError, match="already exists"):
        shapekin.save(model, tmp_path / "m.h5")


def test_corruption_is_detected_or_has_no_effect(model, tmp_path):
    path, rng = tmp_path / "m.h5", np.random.default_rng(0)
    shapekin.save(model, path)
    original, error_count = path.read_bytes(), 0
    for offset in rng.integers(len(original), size=40):
        flipped = original[:offset] + bytes([original[offset] ^ 16]) + original[offset + 1 :]
        for corrupted in flipped, original[:offset]:
            path.write_bytes(corrupted)
            try:
                assert_deep_equal(model, shapekin.load(path))
            except shapekin.InputError as error:
                error_count += "m.h5" in str(error)
    assert error_count > 60


def test_newer_format_version_is_rejected(model, tmp_path):
    shapekin.save(model, tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(shapekin.InputError, match="upgrade"):
        shapekin.load(tmp_path / "m.h5")

"""A patient against the normal."""

from dataclasses import replace

import numpy as np
import pytest
from irregular_bones import build_model, make_bones
from scipy.stats import kstest

import shapekin
from shapekin.analysis.suspects import compute_verdict, find_suspects
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import draw_random_pose, make_sphere
from shapekin.geometry.transforms import MIRROR, apply, fit_transform
from shapekin.prediction.percentiles import rank_statistics
from shapekin.prediction.predictor import Predictor

NEW = make_bones(2, seed=1)
POSE = draw_random_pose(np.random.default_rng(0))


def add_lesion(bone, centre, height):
    profile = np.exp(-((bone.vertices - centre) ** 2).sum(axis=1) / (2 * 3.0**2))
    return Surface(bone.vertices + height * profile[:, None] * bone.normals(), bone.faces)


def test_percentiles_of_exchangeable_statistics_are_uniform():
    random = np.random.default_rng(0)
    rankings = [
        rank_statistics(dict(zip("abc", random.lognormal(0, 0.3, (3, 20)), strict=True)))
        for _ in range(1500)
    ]
    assert kstest([ranking.percentile / 100 for ranking in rankings], "uniform").statistic < 0.04
    assert np.mean([max(ranking.severities.values()) > 1 for ranking in rankings]) < 0.03


def test_new_subjects_have_standard_deviations_and_uniform_percentiles():
    shapes = np.array([bone.vertices for bone in make_bones(160, 2, vertex_count=300)])
    model = shapekin.build(shapes[:40], method="given", threads=1)
    predictor, new = Predictor(model), shapes[40:]
    aligned = apply(fit_transform(new, model.mean, "rigid"), new)
    results = [predictor.score_whole(points, np.ones(1)) for points in aligned]
    assert 0.92 < np.mean([np.abs(result.scores) < 1.96 for result in results]) < 0.98
    percentiles = np.array([result.ranking.percentile for result in results])
    assert kstest(percentiles / 100, "uniform").statistic < 0.25


@pytest.mark.parametrize("height", [-3.0, 3.0])
@pytest.mark.parametrize("side", ["R", "L"])
def test_lesion_is_a_suspect_with_its_location_sign_and_height(height, side):
    centre = NEW[0].project(np.array([[-5.0, 2, -12]]))[0]
    pose = POSE @ MIRROR if side == "L" else POSE
    shapes = {"normal": NEW[0], "lesion": add_lesion(NEW[0], centre, height)}
    sources = [shapekin.Source(k, shape.transformed(pose), side) for k, shape in shapes.items()]
    fitted = shapekin.fit(build_model(), sources, threads=1)
    arrays, reasons = fitted.subject_arrays, shapekin.evaluate(fitted).reasons
    peak = np.abs(arrays["deviation"][1]).argmax()
    distances = np.linalg.norm(fitted.local_points[1] - apply(pose, centre[None]), axis=1)
    assert distances[peak] < 5
    assert arrays["deviation_distance"][1, peak] == pytest.approx(height, rel=0.35)
    assert np.abs(arrays["deviation"][1, distances > 15]).max() < 4  # no ringing
    assert arrays["percentile"][0] < 99 < arrays["percentile"][1]
    assert list(reasons) == ["lesion"]
    assert f"too far {'in' if height < 0 else 'out'} at point {peak} " in " ".join(
        reasons["lesion"]
    )


def test_lengths_are_in_the_subjects_unit_if_size_is_removed():
    model = shapekin.build(make_bones(10), points=128, align="similarity", threads=1)
    large = Surface(2 * NEW[0].vertices, NEW[0].faces)
    small, large = shapekin.fit(model, [NEW[0], large]).subject_arrays["deviation_distance"]
    assert np.abs(large).mean() == pytest.approx(2 * np.abs(small).mean(), rel=0.15)


def test_training_subject_is_compared_with_the_others():
    fitted = shapekin.fit(build_model(), make_bones(16)[:4], threads=1)
    assert 0.6 < fitted.subject_arrays["deviation"].std() < 1.4


def test_wrong_side_and_other_anatomy_are_suspects():
    sphere = make_sphere(1500)
    sources = [
        shapekin.Source("swapped", NEW[0], "L"),
        shapekin.Source("ellipsoid", Surface(sphere.vertices * [33, 18, 13], sphere.faces), "R"),
        shapekin.Source("correct", NEW[1], "R"),
    ]
    reasons = shapekin.evaluate(shapekin.fit(build_model(), sources, threads=1)).reasons
    assert set(reasons) == {"swapped", "ellipsoid"}
    assert "as the other side" in " ".join(reasons["swapped"])
    assert "atypical" in " ".join(reasons["ellipsoid"])


def test_mean_shape_is_typical():
    model = build_model()
    assert not shapekin.evaluate(shapekin.fit(model, [model.surface()], threads=1)).suspects


def make_aged_source(name, bone, age, stated_age):
    grown = Surface(bone.vertices * (0.5 + age / 20), bone.faces)
    return shapekin.Source(name, grown, covariates={"age": stated_age})


@pytest.fixture(scope="module")
def growth_model():
    ages, shapes = np.linspace(4, 16, 20), make_bones(20, vertex_count=600)
    sources = [make_aged_source(f"s{k}", shapes[k], age, age) for k, age in enumerate(ages)]
    return shapekin.build(sources, points=128, threads=1)


def test_adjusting_compares_with_the_normal_for_the_covariates(growth_model):
    sources = [make_aged_source(f"stated {age}", NEW[0], 15, age) for age in (15, 5)]
    plain, adjusted = (shapekin.fit(growth_model, sources, adjust=a) for a in ((), "age"))
    assert shapekin.evaluate(plain).suspects == []
    assert shapekin.evaluate(adjusted).suspects == ["stated 5"]


def test_missing_or_invalid_covariates_are_errors_and_extrapolation_is_a_note(growth_model):
    def fit_with_age(age, model=growth_model):
        return shapekin.fit(model, [make_aged_source("new", NEW[0], 15, age)], adjust=["age"])

    with pytest.raises(InputError, match="subject new: has no value for age"):
        fit_with_age("NA")
    with pytest.raises(InputError, match=r"subject new: .* numeric"):
        fit_with_age("old")
    with pytest.raises(InputError, match="no column 'age'"):
        fit_with_age(15, replace(growth_model, covariates={}))
    fitted = fit_with_age(17)
    assert "age=17 is extrapolated" in fitted.notes[0][0]
    with pytest.raises(InputError, match="needs the model's training subjects"):
        fit_with_age(15, fitted)


def test_changed_covariate_is_a_changed_input(growth_model, tmp_path):
    def fit_with_age(age, adjust):
        source = make_aged_source("new", NEW[0], 15, age)
        shapekin.fit(growth_model, [source], adjust=adjust, out=tmp_path / "fitted.h5")

    fit_with_age(15, "age")
    with pytest.raises(InputError, match="subjects changed: new"):
        fit_with_age(5, "age")
    with pytest.raises(InputError, match="adjust was"):
        fit_with_age(15, ())


def test_model_without_enough_real_subjects_gives_no_percentile():
    small = shapekin.build(make_bones(4, vertex_count=600), points=64, threads=1)
    arrays = shapekin.fit(small, NEW[:1]).subject_arrays
    assert np.isnan(arrays["percentile"]).all() and np.isnan(arrays["deviation"]).all()
    arrays = shapekin.fit(shapekin.fit(build_model(), NEW[:1]), NEW[1:]).subject_arrays
    assert np.isnan(arrays["percentile"]).all() and 0.5 < arrays["deviation"].std() < 1.5


def test_gap_that_is_common_in_the_training_cohort_makes_no_suspect():
    model = build_model()
    for wide_count, expected in ((1, ["shape_0"]), (4, [])):
        gaps = np.where(np.arange(16) < wide_count, 2.5, 0.7)
        variant = replace(model, subject_arrays={**model.subject_arrays, "gap": gaps})
        fitted = shapekin.merge([shapekin.fit(variant, NEW[:1], threads=1)])
        rows = {key: values.repeat(6, axis=0) for key, values in fitted.subject_arrays.items()}
        fitted = replace(
            fitted,
            ids=tuple(f"shape_{row}" for row in range(6)),
            notes=(),
            **{
                k: getattr(fitted, k).repeat(6, axis=0)
                for k in ("local_points", "transforms", "scores")
            },
            subject_arrays=rows | {"gap": np.array([2.8, *[0.7] * 5])},
        )
        assert list(find_suspects(fitted)) == expected
    assert "in 1 subject the points leave gaps" in compute_verdict(fitted)

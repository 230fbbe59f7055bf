import numpy as np
import pytest
from locations import SHARED_DIRECTORY

from shapekin.analysis.curves import compute_curves

PROJECT = SHARED_DIRECTORY / "shapeworks/projects/ellipsoid_analysis"


def make_cohort(subject_count, point_count, seed=0):
    rng = np.random.default_rng(seed)
    axes = rng.standard_normal((12, point_count * 3)) * 0.7 ** np.arange(12)[:, None]
    noise = 0.05 * rng.standard_normal((subject_count, point_count * 3))
    return 50 + (rng.standard_normal((subject_count, 12)) @ axes + noise).reshape(
        subject_count, -1, 3
    )


def compute_reference_generalization(shapes, mode_count):
    rows, errors = shapes.reshape(len(shapes), -1), []
    for index, row in enumerate(rows):
        training_rows = np.delete(rows, index, 0)
        centred, offset = (
            training_rows - training_rows.mean(axis=0),
            row - training_rows.mean(axis=0),
        )
        axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
        residuals = [offset - axes[:k] @ offset @ axes[:k] for k in range(1, mode_count + 1)]
        errors.append(
            np.linalg.norm(np.reshape(residuals, (mode_count, -1, 3)), axis=2).mean(axis=1)
        )
    return np.mean(errors, axis=0)


def compute_reference_specificity(shapes, mode_count):
    rows = shapes.reshape(len(shapes), -1)
    _, singular_values, axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    draws = np.random.default_rng(7).standard_normal((4000, mode_count))
    draws = (
        rows.mean(axis=0)
        + draws * singular_values[:mode_count] / np.sqrt(len(rows) - 1) @ axes[:mode_count]
    )
    return np.mean(
        [np.linalg.norm(shapes - draw.reshape(-1, 3), axis=2).mean(1).min() for draw in draws]
    )


@pytest.mark.skipif(not PROJECT.is_dir(), reason="needs ShapeWorks' example")
def test_curves_agree_with_shapeworks():
    shapes = np.array([np.loadtxt(path) for path in sorted(PROJECT.glob("*/*_world.particles"))])
    curves = compute_curves(shapes)
    assert curves.eigenvalues == pytest.approx([336.2014076, 11.2098389, 3.3101839], rel=1e-7)
    assert curves.compactness == pytest.approx([0.9585996, 0.9905618, 1], rel=1e-7)
    assert curves.generalization[:2] == pytest.approx([1.3272543, 1.1141228], rel=1e-7)
    assert curves.specificity == pytest.approx(
        [compute_reference_specificity(shapes, k) for k in (1, 2, 3)], 0.04
    )


@pytest.mark.parametrize(("subject_count", "point_count"), [(9, 20), (40, 5)])
def test_generalization_is_leave_one_out(subject_count, point_count):
    shapes = make_cohort(subject_count, point_count)
    assert compute_curves(shapes, 7).generalization == pytest.approx(
        compute_reference_generalization(shapes, 7)
    )


def test_generalization_is_constant_beyond_the_leave_one_out_rank():
    errors = compute_curves(make_cohort(6, 20)).generalization
    assert errors[4] == pytest.approx(errors[3])


def test_curves_include_the_variance_of_dropped_modes():
    shapes = make_cohort(260, 86)
    curves = compute_curves(shapes, 6)
    variances = np.linalg.eigvalsh(np.cov(shapes.reshape(260, -1).T))[::-1]
    assert curves.compactness == pytest.approx(np.cumsum(variances)[:256] / variances.sum())
    assert curves.generalization == pytest.approx(
        compute_reference_generalization(shapes, 6), rel=1e-5
    )


def test_specificity_matches_a_full_search_in_any_unit():
    shapes = make_cohort(60, 15)
    specificity = compute_curves(shapes, 8).specificity
    assert specificity[[0, 7]] == pytest.approx(
        [compute_reference_specificity(shapes, k) for k in (1, 8)], rel=0.03
    )
    assert compute_curves(shapes * 1e-6, 8).specificity == pytest.approx(
        specificity * 1e-6, rel=1e-4
    )

"""ShapeWorks' example projects. These tests are skipped if the files are not available."""

import json
from dataclasses import replace

import numpy as np
import pytest
from locations import SHARED_DIRECTORY
from pykdtree.kdtree import KDTree

import shapekin
from shapekin.errors import InputError
from shapekin.geometry.sampling import scatter
from shapekin.io.sources.discovery import find_sources, open_project
from shapekin.prepare.subject import prepare_subject

PROJECT_DIRECTORY = SHARED_DIRECTORY / "shapeworks/projects"
PROJECT_FILES = sorted(
    str(path.relative_to(PROJECT_DIRECTORY))
    for suffix in ("xlsx", "swproj", "xml")
    for path in PROJECT_DIRECTORY.rglob(f"*.{suffix}")
    if path.name != "analyze.xml"
)
PREFIXES_WITH_SHAPES = (
    "cloud",
    "contours_2d",
    "femur",
    "hemisphere",
    "mesh_use",
    "procr",
    "spheres/sphere/g",
)

pytestmark = pytest.mark.skipif(not PROJECT_FILES, reason="needs ShapeWorks' example projects")


@pytest.mark.parametrize("name", PROJECT_FILES)
def test_project_builds_or_reports_its_missing_files(name):
    project = open_project(PROJECT_DIRECTORY / name)
    if name.startswith(PREFIXES_WITH_SHAPES):
        model = shapekin.build(PROJECT_DIRECTORY / name)
        assert (len(model.ids), model.parts) == (len(project.subjects), project.settings.points)
        return
    with pytest.raises(InputError) as error_info:
        shapekin.build(PROJECT_DIRECTORY / name)
    assert all(line.endswith("no such file") for line in str(error_info.value).split("\n")[1:])
    for source in project.subjects.values():
        assert all(str(part.shape) in str(error_info.value) for part in source.parts.values())


def test_given_model_matches_shapeworks_eigenvalues():
    model = shapekin.build(
        PROJECT_DIRECTORY / "ellipsoid_analysis/ellipsoid.swproj", method="given"
    )
    np.testing.assert_allclose(model.std**2, [336.2014076, 11.2098389, 3.3101839], rtol=5e-5)


def measure_coverage(region, points):
    """Return three measures of how evenly `points` cover `region`; lower is better.

    These are the 99th percentile and the mean of the distance to the nearest particle, and the
    coefficient of variation of the Voronoi cell areas.
    """
    distances, nearest = KDTree(points).query(region.at(scatter(region, 50_000)))
    cell_sizes = np.bincount(nearest, minlength=len(points))
    return np.quantile(distances, 0.99), distances.mean(), cell_sizes.std() / cell_sizes.mean()


def test_femur_particles_cover_regions_as_evenly_as_shapeworks():
    path = PROJECT_DIRECTORY / "femur_constraints/FemurConstraints.xlsx"
    model, reference_model = shapekin.build(path), shapekin.build(path, method="given")
    regions = [
        prepare_subject(replace(source, pose=None)).subject.surface for source in find_sources(path)
    ]
    metrics = []
    for source, points in zip(find_sources(path), model.local_points, strict=True):
        a, b, c = np.array(json.loads(source.parts["1"].region.read_text())["planes"][0]["points"])
        assert ((points - a) @ np.cross(b - a, c - a)).min() > -1e-6
    for region, points, reference_points in zip(
        regions, model.local_points, reference_model.local_points, strict=True
    ):
        np.testing.assert_allclose(region.project(points), points, atol=1e-4)
        assert (
            np.linalg.norm(region.project(reference_points) - reference_points, axis=1).max() < 1.5
        )
        metrics.append(
            [measure_coverage(region, points), measure_coverage(region, reference_points)]
        )
    assert (np.diff(np.mean(metrics, axis=0), axis=0) >= 0).all()

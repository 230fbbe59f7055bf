"""Clipping to regions of interest, on shapes with analytically known areas."""

import json
from dataclasses import replace

import numpy as np
import pytest
from shapes import make_ellipsoid, make_sheet

import shapekin
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones, make_sphere
from shapekin.io.annotations.regions import read_region
from shapekin.io.exports.meshes import write_mesh
from shapekin.model.region import Region
from shapekin.model.source import PartSource
from shapekin.prepare.regions import cut_to_region

SPHERE = make_sphere(4000)


def make_horizontal_plane(height):
    return [[0, 0, height], [1, 0, height], [0, 1, height]]


def make_latitude_circle(height, count):
    angles, radius = np.arange(count) * 2 * np.pi / count, np.sqrt(1 - height**2)
    return np.column_stack(
        [radius * np.cos(angles), radius * np.sin(angles), np.full(count, height)]
    )


def get_boundary_vertices(shape):
    return shape.vertices[shape.faces[:, [1, 2, 0]][shape.twins < 0]]


def test_planes_clip_exactly_and_interpolate_fields():
    sphere = replace(SPHERE, fields={"x": SPHERE.vertices[:, 0]})
    band = cut_to_region(
        sphere, Region([make_horizontal_plane(0.2), make_horizontal_plane(0.7)[::-1]]), []
    )
    assert band.area == pytest.approx(SPHERE.area / 4, rel=2e-3)
    np.testing.assert_allclose(np.abs(get_boundary_vertices(band)[:, 2] - 0.45), 0.25, atol=1e-12)
    np.testing.assert_allclose(band.fields["x"], band.vertices[:, 0], atol=1e-12)
    assert (np.einsum("ij,ij->i", band.normals(), band.vertices) > 0.99).all()


@pytest.mark.parametrize("seed", range(8))
def test_areas_on_both_sides_of_a_plane_sum_to_the_total(seed):
    plane = np.random.default_rng(seed).uniform(-0.5, 0.5, (3, 3))
    halves = [cut_to_region(SPHERE, Region([points]), []) for points in (plane, plane[::-1])]
    assert sum(half.area for half in halves) == pytest.approx(SPHERE.area, rel=1e-6)
    normal = np.cross(plane[1] - plane[0], plane[2] - plane[0])
    np.testing.assert_allclose(
        (get_boundary_vertices(halves[0]) - plane[0]) @ normal, 0, atol=1e-12
    )


def test_plane_through_vertices_creates_no_slivers():
    half = cut_to_region(make_sheet(), Region([[[5, 0, 0], [5, 1, 0], [5, 0, 1]]]), [])
    assert half.area == pytest.approx(50)
    assert half.cell_sizes().min() == pytest.approx(0.125)


def test_contours_and_clouds_are_clipped():
    circle = Surface(
        make_latitude_circle(0, 360),
        lines=np.column_stack([np.arange(360), np.arange(1, 361) % 360]),
    )
    region = Region([[[0.503, 0, 0], [0.503, 1, 0], [0.503, 0, 1]]])
    arc = cut_to_region(circle, region, [])
    assert arc.cell_sizes().sum() == pytest.approx(2 * np.arccos(0.503), rel=1e-3)
    assert (np.diff(arc.vertices[arc.lines, 1]) > 0).all()
    assert len(cut_to_region(Surface(circle.vertices), region, []).vertices) == 119


def test_free_form_region_is_read_from_loops_or_field(tmp_path):
    painted_points = make_sphere(6000).vertices
    loops = {
        "boundaries": [{"points": make_latitude_circle(0.5, 24).tolist()}],
        "query_point": [0, 0, -1],
    }
    field = {
        "points": painted_points.tolist(),
        "scalars": (painted_points[:, 2] > 0.5).astype(float).tolist(),
    }
    for constraints, expected_fraction in (
        ({**loops, "field": None}, 0.75),
        ({**loops, "field": field}, 0.25),
    ):
        (tmp_path / "c.json").write_text(json.dumps({"free_form_constraints": constraints}))
        clipped = cut_to_region(SPHERE, read_region(tmp_path / "c.json"), [])
        assert clipped.area / SPHERE.area == pytest.approx(expected_fraction, abs=0.02)
        assert np.abs(get_boundary_vertices(clipped)[:, 2] - 0.5).max() < 0.1


def test_two_loops_select_the_band_between_them():
    band = cut_to_region(
        SPHERE,
        Region(
            loops=(make_latitude_circle(0.5, 60), make_latitude_circle(-0.5, 60)), inside=[1, 0, 0]
        ),
        [],
    )
    assert band.area / SPHERE.area == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({"planes": [make_horizontal_plane(2)]}, "leaves nothing"),
        ({"planes": [[[0, 0, 0], [1, 1, 1], [2, 2, 2]]]}, "three points are collinear"),
        ({"planes": [[0, 0, 1]]}, "three points"),
        ({"loops": [make_latitude_circle(0, 9) + 5], "inside": [0, 0, 1]}, "another frame"),
        ({"loops": [make_latitude_circle(0, 9)[[0, 0, 0]]], "inside": [0, 0, 1]}, "do not divide"),
        ({"loops": [make_latitude_circle(0, 9)]}, "inside must be one point"),
        ({"painted": make_latitude_circle(0, 9) + 5, "allowed": np.ones(9)}, "another frame"),
    ],
)
def test_invalid_regions_are_rejected(region, message):
    with pytest.raises(InputError, match=message):
        cut_to_region(SPHERE, Region(**region), [])


def test_particles_are_uniform_up_to_the_region_boundary():
    shapes = [
        PartSource(make_ellipsoid(r, r, r), region=Region([make_horizontal_plane(0)]))
        for r in (9, 10, 11)
    ]
    points = shapekin.build(shapes, method="particles", points=256).local_points[1]
    assert points[:, 2].min() > 0
    # On a sphere, bands of equal height have equal areas.
    assert np.abs(np.histogram(points[:, 2], 4, (0, 10))[0] - 64).max() < 16


def test_table_regions_are_applied_and_required_by_fit(tmp_path):
    for index, bone in enumerate(shapes := bones(3, vertices=500)):
        write_mesh(tmp_path / f"b{index}.ply", bone)
    (tmp_path / "c.json").write_text(json.dumps({"planes": [{"points": make_horizontal_plane(2)}]}))
    (table := tmp_path / "t.csv").write_text(
        "file,Constraints\nb0.ply,c.json\nb1.ply,c.json\nb2.ply,c.json"
    )
    model = shapekin.build(table, points=64, out=tmp_path / "m.h5")
    assert model.local_points[..., 2].min() >= 2
    assert not model.covariates
    assert shapekin.fit(model, table).local_points[..., 2].min() >= 2 - 1e-9
    with pytest.raises(InputError, match="the model is of a region"):
        shapekin.fit(model, shapes)
    (tmp_path / "c.json").write_text(json.dumps({"planes": [{"points": make_horizontal_plane(3)}]}))
    with pytest.raises(InputError, match="subjects changed"):
        shapekin.build(table, points=64, out=tmp_path / "m.h5")

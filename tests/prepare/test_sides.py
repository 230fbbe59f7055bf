"""A `side` is either applied or reported as an error, never ignored."""

import numpy as np
import pytest
from shapes import make_ellipsoid

import shapekin
from shapekin import InputError, Source
from shapekin.geometry.synthetic import bones
from shapekin.geometry.transforms import MIRROR

CHIRAL = bones(8, vertices=600)
SYMMETRIC = [make_ellipsoid(30 + index, 20, 12, vertices=600) for index in range(8)]


def make_sources(shapes, true_sides, stated_sides):
    """Return sources for `shapes`. Both side strings have one of L, R or - (blank) per shape."""
    return [
        Source(
            f"s{index}",
            shape.transformed(MIRROR) if true_side == "L" else shape,
            stated_side.strip("-") or None,
        )
        for index, (shape, true_side, stated_side) in enumerate(
            zip(shapes, true_sides, stated_sides, strict=True)
        )
    ]


@pytest.mark.parametrize("align", ["rigid", "none"])
def test_blank_sides_are_inferred_from_chiral_shapes(align):
    model = shapekin.build(make_sources(CHIRAL, "LLLRRRRR", "LLL-----"), points=32, align=align)
    assert model.mirrored.tolist() == [False] * 3 + [True] * 5


@pytest.mark.parametrize("stated_sides", ["LLL-----", "LLLRRRR-"])
def test_blank_sides_of_symmetric_shapes_are_rejected(stated_sides):
    with pytest.raises(InputError, match=r"the side of .*s7 is blank"):
        shapekin.build(make_sources(SYMMETRIC, "LLLRRRRR", stated_sides), points=32)


@pytest.mark.parametrize("partial", [False, True])
def test_fit_applies_sides_if_the_model_has_none(partial):
    model = shapekin.build(CHIRAL[:6], points=64)
    fitted = shapekin.fit(model, make_sources(CHIRAL[6:], "RL", "RL"), partial=partial)
    assert fitted.mirrored.tolist() == [False, True]
    with pytest.raises(InputError, match="contradicts the shapes"):
        shapekin.fit(model, make_sources(CHIRAL[6:], "RR", "RL"), partial=partial)


@pytest.mark.parametrize(
    ("model_sides", "stated_sides", "message"),
    [("------", "RL", "the model has no side"), ("LLLLLL", "-L", "it has no side")],
)
def test_fit_rejects_undetermined_sides(model_sides, stated_sides, message):
    model = shapekin.build(make_sources(SYMMETRIC[:6], "RRRRRR", model_sides), points=64)
    with pytest.raises(InputError, match=f"s0: {message}"):
        shapekin.fit(model, make_sources(SYMMETRIC[6:], "RL", stated_sides))


def test_side_covariate_determines_mirroring():
    sources = [
        Source(str(index), shape, covariates={"Side": "LR"[index % 2]})
        for index, shape in enumerate(SYMMETRIC)
    ]
    assert np.array_equal(shapekin.build(sources, points=16).mirrored, np.arange(8) % 2 == 0)

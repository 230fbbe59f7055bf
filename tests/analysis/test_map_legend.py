"""Each legend is compared with a planted effect, which must be positive as the legend says."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from simulated_studies import BASE_MODEL, NORMALS, POINT_COUNT, make_point_model

import shapekin

ARM, VISIT, AGE, DOSE = map(
    np.array, zip(*product(["mutant", "wild"], [0, 12], [1.5, 3, 7], [0.5, 1, 4]), strict=True)
)
COLUMNS = {"arm": ARM, "visit": VISIT, "age": AGE, "dose": DOSE}
IS_WILD = ARM == "wild"


def compare_planted_effect(effect, by, units="mm", **keywords):
    noise = np.random.default_rng(0).normal(0, 1e-3, (len(effect), POINT_COUNT))
    values = 0.01 * effect[:, None] + noise
    model = make_point_model(BASE_MODEL.mean + values[..., None] * NORMALS, COLUMNS, values)
    model = replace(model, units=units)
    return shapekin.compare(model, by, permutations=9, classify=False, **keywords)


@pytest.mark.parametrize(("by", "effect", "shape_legend", "field_legend", "per_unit"), [
    ("arm", IS_WILD, "wild lies further out than mutant",
     "thickness is higher in wild than in mutant", ""),
    ("visit", VISIT, "visit = 12 lies further out than visit = 0",
     "thickness is higher in visit = 12 than in visit = 0", ""),
    ("log(age)", np.log(AGE), "the shape moves outward as log(age) increases",
     "thickness increases as log(age) increases", " per unit of log(age)"),
    ("age:arm", AGE * IS_WILD, "wild moves outward relative to mutant as age increases",
     "thickness in wild increases relative to mutant as age increases", " per unit of age"),
    ("arm:visit", IS_WILD * VISIT,
     "wild moves outward relative to mutant as visit goes from 0 to 12",
     "thickness in wild increases relative to mutant as visit goes from 0 to 12", ""),
    ("age:dose", AGE * DOSE, "the outward change per unit of age increases as dose increases",
     "the change in thickness per unit of age increases as dose increases",
     " per unit of age per unit of dose"),
    ("arm:age:visit", IS_WILD * AGE * VISIT,
     "wild moves outward relative to mutant as visit goes from 0 to 12, and more so as age "
     "increases",
     "thickness in wild increases relative to mutant as visit goes from 0 to 12, and more so as "
     "age increases", " per unit of age"),
])  # fmt: skip
def test_legend_describes_a_positive_effect(by, effect, shape_legend, field_legend, per_unit):
    for field, expected in {
        None: f"red: {shape_legend}, in mm{per_unit}; size is included",
        "thickness": f"red: {field_legend}, in units of thickness{per_unit}",
    }.items():
        result = compare_planted_effect(effect, by, field=field)
        ((name, displacement),) = result.displacement.items()
        assert (displacement > 0).all()
        assert result.describe_map(name) == expected


def test_legend_follows_the_reference_alignment_and_adjustments():
    result = compare_planted_effect(
        IS_WILD, "arm", None, reference="wild", align="similarity", adjust=["age", "dose"]
    )
    assert result.describe_map("mutant - wild") == (
        "red: mutant lies further out than wild, in input units; size is removed; "
        "adjusted for age, dose"
    )

"""Argument conversion and validation in the analyses' Python API."""

from dataclasses import replace

import numpy as np
import pytest
from known_models import make_edge_case_models

import shapekin
from shapekin.analysis.covariates import add_covariates, parse_column
from shapekin.analysis.frames import realign_model

EDGE_CASE_MODELS = make_edge_case_models()
MODEL = EDGE_CASE_MODELS["parts"]
ANALYSES = {
    "evaluate": lambda model: shapekin.evaluate(model).record(),
    "compare": lambda model: shapekin.compare(model, "group", permutations=9).record(),
    "cluster": lambda model: shapekin.cluster(model).labels,
    "part_modes": lambda model: shapekin.part_modes(model).within.std.tolist(),
    "probabilities": lambda model: shapekin.probabilities(model, "s01", MODEL.mean).data.tolist(),
    "report": lambda model: shapekin.report(model, "r.html", overwrite=True)[0].read_text(),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_analyses_accept_a_model_path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_analysis = ANALYSES[name]
    shapekin.save(MODEL, "model.h5")
    assert run_analysis("model.h5") == run_analysis(tmp_path / "model.h5") == run_analysis(MODEL)
    for invalid_model, message in (("absent.h5", "absent"), (MODEL.world_points, "not ndarray")):
        with pytest.raises(shapekin.InputError, match=message):
            run_analysis(invalid_model)


@pytest.mark.parametrize("value", [2.5, "2", -1])
@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("evaluate", "modes"), ("evaluate", "threads"), ("evaluate", "align"),
        ("compare", "permutations"), ("compare", "seed"), ("compare", "threads"),
        ("cluster", "k"), ("cluster", "modes"), ("cluster", "seed"),
    ],
)  # fmt: skip
def test_invalid_value_error_names_the_parameter(name, option, value):
    by = ["group"] if name == "compare" else []
    with pytest.raises(shapekin.InputError, match=rf"\b{option}\b.*{value}"):
        getattr(shapekin, name)(MODEL, *by, **{option: value})


def test_ids_may_be_given_as_numbers():
    numeric_id_model = replace(MODEL, ids=tuple("12345678"))
    result = shapekin.compare(
        numeric_id_model, "group", exclude=[7, 8], adjust=None, classify=False
    )
    assert list(result.left_out) == ["7", "8"]


def test_equal_numbers_in_different_formats_are_one_group():
    assert parse_column("x", ["0", "-0.0", "1", "1.0"]).tolist() == ["0", "0", "1", "1"]


def test_rand_index_ignores_missing_values():
    labels = shapekin.cluster(MODEL).labels
    values = list(labels.values())
    for against in (
        [None, np.nan, "NA", *values[3:]],
        [str(value) + ".0" * (row % 2) for row, value in enumerate(values)],
        dict(reversed(labels.items())),
    ):
        assert shapekin.cluster(MODEL, against=against).rand_index == 1
        model_with_column = add_covariates(MODEL, {"x": against})[0]
        assert shapekin.cluster(model_with_column, against="x").rand_index == 1


def test_cluster_uses_the_requested_alignment():
    result, expected = shapekin.cluster(MODEL, align="affine"), realign_model(MODEL, "affine")
    assert result.explained == shapekin.cluster(expected).explained
    assert result.explained != shapekin.cluster(MODEL).explained


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", EDGE_CASE_MODELS)
def test_cluster_accepts_edge_case_models(kind):
    result = shapekin.cluster(EDGE_CASE_MODELS[kind], 1)
    assert set(result.labels.values()) == {0} and result.explained == 0


class FakeSeries(list):
    """The subset of pandas.Series that the covariate join uses."""

    def __init__(self, values, keys, name=None):
        super().__init__(values)
        self.index = type("Index", (list,), {"name": name})(keys)

    def to_dict(self):
        return dict(zip(self.index, self, strict=True))


def test_row_numbers_are_not_interpreted_as_ids():
    numeric_id_model, values = replace(MODEL, ids=tuple("12345678")), tuple("abcdefgh")

    def join_series(model, keys, name=None):
        return add_covariates(model, {"x": FakeSeries(values, keys, name)})[0].covariates["x"]

    assert join_series(MODEL, range(8)) == join_series(numeric_id_model, range(1, 9)) == values
    assert (
        join_series(MODEL, MODEL.ids[::-1])
        == join_series(numeric_id_model, range(8, 0, -1), "id")
        == values[::-1]
    )
    with pytest.raises(shapekin.InputError, match="ids or row numbers"):
        join_series(numeric_id_model, range(8))
    with pytest.raises(shapekin.InputError, match="none of its ids"):
        join_series(MODEL, [f"sub-{name}" for name in MODEL.ids])

"""The data that a report embeds, and its arguments. test_report_browser.py tests what it draws."""

import base64
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from known_models import make_edge_case_models, make_known_model
from matplotlib.image import imread
from report_models import MARKUP, compute_study_posterior, make_fitted_model, read_page_data
from scipy.spatial import KDTree

import shapekin
from shapekin.cli import app
from shapekin.geometry.synthetic import bones
from shapekin.model.fields import pack_field
from shapekin.reporting.page import report
from shapekin.reporting.payload import subject_shapes
from shapekin.reporting.payload.encoding import pack_p_values

SPECIAL_STRINGS = (MARKUP, "=1+1", "<b>$\\nope$</b>", "<!--")
EDGE_CASE_MODELS = make_edge_case_models()


@pytest.fixture(scope="module")
def model():
    covariates = {"<i>group": SPECIAL_STRINGS[::2] * 5, "age": ("", *map(str, range(9)))}
    model = make_known_model(bones(10, vertices=900), 128, covariates=covariates)
    points = model.local_points.copy()
    points[0, :60] = points[0, 59::-1]
    return replace(
        model,
        ids=SPECIAL_STRINGS + model.ids[4:],
        local_points=points,
        traces={"known": np.arange(5.0)},
    )


@pytest.fixture(scope="module")
def three_arms():
    """Return a model of two parts. Arm c has a longer part a, and arm b has a thicker part b."""
    shapes = 3 * bones(8, vertices=300)
    stretches = [np.diag([1.6 if row >= 16 else 1, 1, 1, 1]) for row in range(24)]
    cohort = [
        {"a": shape.transformed(stretch), "b": replace(shape, vertices=shape.vertices + 60)}
        for shape, stretch in zip(shapes, stretches, strict=True)
    ]
    covariates = {
        "arm": tuple("a" * 8 + "b" * 8 + "c" * 8),
        "site": tuple("xxxy" * 6),
        "dose": tuple(str(row % 7) for row in range(24)),
    }
    model = make_known_model(cohort, 40, covariates=covariates)
    values = np.random.default_rng(0).normal(size=(24, 40))
    values[8:16] += 9
    rows = [pack_field("b", "thickness", row, np.empty(0)) for row in values]
    fields = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return replace(model, subject_arrays={**model.subject_arrays, **fields})


def decode_p_values(codes):
    return np.array([float(f"{code % 100}e-{code // 100}") if code else np.nan for code in codes])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", EDGE_CASE_MODELS)
def test_report_accepts_edge_case_models(kind, tmp_path):
    model = EDGE_CASE_MODELS[kind]
    data = read_page_data(*report(model, tmp_path / "report.html"))
    assert sorted(data["ids"]) == sorted(model.ids) and len(
        data["modes"]["varianceFractions"]
    ) == len(model.std)
    assert len(data["comparisons"]) == (len(model.covariates.get("group", ())) > 1)


def test_embedded_shapes_respect_the_size_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(subject_shapes, "_MAX_BYTES", 5000)
    data = read_page_data(
        *report(make_known_model(bones(10, vertices=900), 400), tmp_path / "report.html")
    )
    assert len(data["points"]["indices"]) == 256 and len(data["ids"]) == 10
    assert 4000 < data["shapes"]["offsets"].size <= 5000


def test_page_of_5000_subjects_is_under_30_megabytes(tmp_path):
    (path,) = report(make_fitted_model(5000, 450), tmp_path / "report.html")
    shapes = read_page_data(path)["shapes"]
    assert len(shapes["offsets"]) == len(shapes["maps"]["deviation"]["values"]) == 5000
    assert 15e6 < path.stat().st_size < 30e6


def test_page_of_20_subjects_is_under_10_megabytes(tmp_path):
    covariates = {"group": tuple("abcde" * 4)}
    model = make_known_model(bones(20, vertices=8500), 1024, covariates=covariates)
    (path,) = report(model, tmp_path / "report.html", by="group", permutations=9)
    assert all(read_page_data(path)["shapes"]["inputs"]) and path.stat().st_size < 10e6


def test_figures_need_no_display(model, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    paths = report(model, figures=tmp_path, by="<i>group", adjust="age")
    names = {"mean", "modes", "subjects", "map_i_group", "scores_age", "generalization"}
    assert names < {path.stem for path in paths} and sorted(paths) == sorted(tmp_path.iterdir())
    assert (imread(tmp_path / "mean.png")[..., :3].mean(axis=2) < 0.95).mean() > 0.1
    assert MARKUP in "".join(ElementTree.parse(tmp_path / "subjects.svg").getroot().itertext())
    assert SPECIAL_STRINGS[2] in "".join(
        ElementTree.parse(tmp_path / "map_i_group.svg").getroot().itertext()
    )


def test_existing_page_is_replaced_only_with_overwrite(model, tmp_path):
    shapekin.save(model, tmp_path / "model.h5")
    page = tmp_path / "report.html"
    page.write_text("existing content")
    arguments = ["report", str(tmp_path / "model.h5"), "-o", str(page)]
    with pytest.raises(shapekin.InputError, match="already exists"):
        app(arguments, standalone_mode=False)
    with pytest.raises(shapekin.InputError, match="agee"):
        app([*arguments, "--overwrite", "--adjust", "agee"], standalone_mode=False)
    assert page.read_text() == "existing content"
    app([*arguments, "--overwrite"], standalone_mode=False)
    assert sorted(read_page_data(page)["ids"]) == sorted(model.ids)


def test_exploratory_comparisons_apply_exclude(model, tmp_path):
    columns = {"<i>group": ["a", "b"] * 4 + ["a", "typo"], "age": [None] * 10}
    data = read_page_data(*report(model, tmp_path / "r.html", covariates=columns, exclude="s09"))
    assert [entry["by"] for entry in data["comparisons"]] == ["<i>group"]
    assert [entry["name"] for entry in data["colourings"]] == ["size"]


@pytest.mark.parametrize("by", [(), "arm"])
def test_report_embeds_only_the_requested_columns(by, model, tmp_path):
    record_numbers = [str(90817260 + 137 * row) for row in range(11)]
    table = {"id": [*model.ids, "unknown_id"], "arm": list("abababababa"), "record": record_numbers}
    (path,) = report(model, tmp_path / "r.html", by=by, covariates=table)
    assert not any(text in path.read_text() for text in [*record_numbers, "unknown_id"])
    assert [colouring["name"] for colouring in read_page_data(path)["colourings"]] == [
        "arm"
    ] * bool(by) + ["size"]


@pytest.mark.parametrize(
    "keywords",
    [{}, {"reference": "b", "where": {"site": "x"}}, {"part": "b"}, {"field": "thickness"}],
)
def test_maps_equal_those_of_compare(three_arms, keywords, tmp_path):
    keywords = {"permutations": 499, "seed": 3, **keywords}
    path = tmp_path / "r.html"
    report(three_arms, path, by="arm", **keywords)
    result = shapekin.compare(three_arms, "arm", **keywords)
    (comparison,) = read_page_data(path)["comparisons"]
    omnibus, *maps = comparison["contrasts"]
    tested = slice(40, 80) if "part" in keywords else slice(0, 80)
    assert dict(comparison["summary"]).items() < result.summary().items()
    assert omnibus["pValue"]["text"] == f"{result.p_value:.2g}"
    assert [entry["name"] for entry in maps] == list(result.displacement)
    for entry, contrast in zip(maps, result.contrasts, strict=True):
        expected = result.displacement[contrast.name]
        tolerance = 1e-4 * np.nanmax(np.abs(expected))
        assert entry["values"][0, tested] == pytest.approx(expected, abs=tolerance, nan_ok=True)
        assert np.isnan(entry["values"][0, : tested.start]).all()
        for key, codes in entry["pValues"].items():
            is_significant = decode_p_values(codes)[tested] <= 0.05
            assert (is_significant == (contrast.points[key] <= 0.05)).all()
    if "field" in keywords:
        assert maps[0]["legend"] == "red: thickness is higher in b than in a, in units of thickness"


def test_p_values_are_rounded_up_to_two_digits():
    p_values = np.append(10 ** np.random.default_rng(0).uniform(-9, 0, 2000), [0.0999, 0.0500001])
    exact = [1, 0.1, 0.05, 0.001, 0.07, 0.29]
    packed = pack_p_values(np.array([*p_values, *exact, np.nan]))
    decoded = decode_p_values(np.frombuffer(base64.b64decode(packed["base64"]), "<u2"))
    ratios = decoded[: len(p_values)] / p_values
    assert ratios.min() >= 1 and ratios.max() < 1.1
    assert decoded[len(p_values) : -1].tolist() == exact and np.isnan(decoded[-1])


def test_reference_applies_only_to_the_terms_that_have_it(three_arms, tmp_path):
    shapekin.save(three_arms, tmp_path / "model.h5")
    (tmp_path / "measures.csv").write_text("name,kind,landmarks\nsurface,area,a\n")
    arguments = ["report", str(tmp_path / "model.h5"), "-o", str(tmp_path / "r.html")]
    arguments += ["--by", "arm", "--by", "dose", "--reference", "c", "--where", "site=x"]
    arguments += ["--part", "a", "--permutations", "999", "--measures", f"{tmp_path}/measures.csv"]
    app(arguments, standalone_mode=False)
    data = read_page_data(tmp_path / "r.html")
    names = [[entry["name"] for entry in test["contrasts"]] for test in data["comparisons"]]
    assert names == [["all contrasts", "a - c", "b - c"], ["per unit of dose"]]
    first, second = data["findings"]
    assert first.startswith("Shape of the part a varies with arm where site = x (p = ")
    assert second.startswith("The test found no evidence that shape of the part a varies with dose")
    assert [(c["name"], c["unit"]) for c in data["measurements"]["columns"]] == [
        ("surface", "input units²")
    ]
    assert [colouring["name"] for colouring in data["colourings"]] == ["arm", "dose", "size"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reference": "a"}, "reference needs by"),
        ({"by": ["arm", "site"], "reference": "z"}, "reference='z' must be a group of arm"),
        ({"where": {"site": "z"}}, "no subject has site=z"),
        ({"field": "thicknes"}, "no field 'thicknes'"),
        ({"part": "c"}, "no part 'c'"),
        ({"permutations": 0}, "permutations"),
        ({"measures": [("length", "distance", "p q")]}, "no landmark 'p'"),
    ],
)
def test_invalid_arguments_are_rejected_even_without_terms(three_arms, keywords, message, tmp_path):
    with pytest.raises(shapekin.InputError, match=message):
        report(three_arms, tmp_path / "r.html", figures=tmp_path / "figures", **keywords)
    assert not any(tmp_path.iterdir())


def test_exploratory_test_is_not_the_finding(three_arms, tmp_path):
    data = read_page_data(*report(three_arms, tmp_path / "r.html", permutations=199))
    assert data["comparisons"][0]["contrasts"][0]["pValue"]["isSignificant"]
    assert [finding[:15] for finding in data["findings"]] == ["Mode 1 explains"]


def test_file_without_input_meshes_shows_its_samples(model, tmp_path):
    arrays = {k: v for k, v in model.subject_arrays.items() if not k.startswith("input_")}
    data = read_page_data(*report(replace(model, subject_arrays=arrays), tmp_path / "r.html"))
    worst, *_, best = data["shapes"]["inputs"]
    assert worst["distances"].size == 2048 and not worst["faces"].size
    assert np.median(best["distances"]) < 0.1


@pytest.mark.filterwarnings("error")
def test_posterior_shows_its_uncertainty_and_no_input(tmp_path):
    posterior = compute_study_posterior()
    data = read_page_data(*report(posterior, tmp_path / "r.html"))
    draws = posterior.sample(4000, seed=0) - posterior.mean
    expected = np.sqrt((draws**2).sum(axis=2).mean(axis=0))
    assert data["modes"]["spread"][0] == pytest.approx(expected, rel=0.05)
    assert data["shapes"]["inputs"] == [None] and data["colourings"] == []


@pytest.mark.parametrize("align", [None, "none", "affine"])
def test_input_and_fit_are_drawn_in_one_frame(model, align, tmp_path):
    data = read_page_data(*report(model, tmp_path / "r.html", align=align, permutations=9))
    points, shapes = data["points"], data["shapes"]
    weights = points["weights"].reshape(-1, 1, 20)
    offsets = shapes["offsets"][-1].reshape(-1, 3)[points["neighbours"].reshape(-1, 20)]
    fit = data["mesh"]["vertices"] + (weights @ offsets).ravel() + shapes["details"][-1]
    distances = KDTree(fit.reshape(-1, 3)).query(shapes["inputs"][-1]["vertices"].reshape(-1, 3))[0]
    assert np.median(distances) < 0.2

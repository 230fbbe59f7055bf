"""The figures of maps and of fitted subjects, checked by their rendered pixels and their text."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from known_models import make_edge_case_models, make_known_model
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imread
from matplotlib.text import Text

import shapekin
from shapekin.cli import app
from shapekin.geometry.synthetic import bones
from shapekin.model.fields import get_field_keys
from shapekin.reporting import subject_figures
from shapekin.reporting.map_figures import list_map_figures
from shapekin.reporting.shape_panels import ColourScale
from shapekin.reporting.subject_figures import list_subject_figures

SUBJECT_COUNT, POINT_COUNT = 20, 96
MARKUP = "<b>$\\nope$</b>"


@pytest.fixture(scope="module")
def model():
    """The wild subjects have a small bump, of height 4, that faces the viewer or away."""
    base = bones(1, vertices=500)[0]
    centred = base.vertices - base.vertices.mean(axis=0)
    thinnest_axis = np.linalg.svd(centred, full_matrices=False)[2][2]
    apex = centred[(centred @ thinnest_axis).argmax()]
    heights = 4 * np.exp(-((centred - apex) ** 2).sum(axis=1) / (0.15 * np.ptp(centred)) ** 2)
    rng = np.random.default_rng(0)
    shapes = [
        replace(
            base,
            vertices=base.vertices
            + base.normals() * (row % 2 * heights + rng.normal(0, 0.05, len(heights)))[:, None],
        )
        for row in range(SUBJECT_COUNT)
    ]
    covariates = {
        "strain": ("mutant", "wild") * 10,
        "site": tuple(f"{MARKUP} {letter}" for letter in "abcde") * 4,
    }
    return make_known_model(shapes, POINT_COUNT, covariates=covariates, units="mm")


def add_arrays(model, **arrays):
    return replace(model, subject_arrays={**model.subject_arrays, **arrays})


def find_long_half(model):
    """Return the mask (M,) of the points in one half of the mean's longest axis."""
    centred = model.mean - model.mean.mean(axis=0)
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][0] > 0


def get_text(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def read_svg_text(path):
    return " ".join(" ".join(ElementTree.parse(path).getroot().itertext()).split())


def list_colour_bars(figure):
    return [axes for axes in figure.axes if axes.get_xlabel()]


def render_panels(figure):
    """Return, for each panel, masks of the pixels that are red, blue, coloured and drawn."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image, panels = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255, []
    for axes in figure.axes:
        if not axes.get_xlabel():
            left, bottom, right, top = axes.get_window_extent().extents.astype(int)
            pixels = image[bottom:top, left:right]
            redness = pixels[..., 0] - pixels[..., 2]
            panels.append(
                {
                    "red": redness > 0.2,
                    "blue": redness < -0.2,
                    "coloured": np.ptp(pixels, axis=2) > 0.15,
                    "drawn": pixels.min(axis=2) < 0.97,
                }
            )
    return panels


def measure_fraction(panels, colour):
    return sum(p[colour].sum() for p in panels) / sum(p["drawn"].sum() for p in panels)


def draw_maps(model, by, **keywords):
    result = shapekin.compare(model, by, permutations=999, classify=False, **keywords)
    figures = list_map_figures(result)
    return result, {name: draw_figure() for name, draw_figure in figures}


def run_command(model, directory, command, *options):
    shapekin.save(model, path := directory / "model.h5", overwrite=True)
    arguments = [command, str(path), "--figures", str(directory / "out"), *options]
    app(arguments, standalone_mode=False)
    return sorted(path.name for path in (directory / "out").iterdir())


@pytest.mark.parametrize(
    ("reference", "colour", "other_colour", "legend"),
    [
        ("mutant", "red", "blue", "wild lies further out than mutant"),
        ("wild", "blue", "red", "mutant lies further out than wild"),
    ],
)
def test_map_shows_a_bump_with_its_full_range(model, reference, colour, other_colour, legend):
    result, figures = draw_maps(model, "strain", reference=reference)
    (figure,) = figures.values()
    (bar,) = list_colour_bars(figure)
    height = np.abs(*result.displacement.values()).max()
    assert 3 < height < 4.2 and bar.get_xlim() == pytest.approx((-height, height))
    assert bar.get_xlabel() == "Outward displacement (mm)"
    assert f"red: {legend}, in mm; size is included" in get_text(figure)
    assert "Exploratory" not in get_text(figure)
    panels = render_panels(figure)
    for pair in (panels[:2], panels[2:]):  # all points, then the significant ones
        hidden, visible = sorted(measure_fraction([panel], colour) for panel in pair)
        assert hidden < 0.02 < visible < 0.4 and measure_fraction(pair, other_colour) == 0


def test_field_map_is_grey_where_untested_or_not_significant(model):
    values = np.random.default_rng(0).normal(5, 1, (SUBJECT_COUNT, POINT_COUNT))
    values[:, is_missing := find_long_half(model)] = np.nan
    model = add_arrays(model, **{get_field_keys("shape", "thickness").points: values})
    result, figures = draw_maps(model, "strain", field="thickness")
    assert (result.points["p_corrected"][~is_missing] > 0.05).all()
    text = get_text(figure := figures["map strain thickness"])
    assert "red: thickness is higher in wild than in mutant, in units of thickness" in text
    assert "Grey: not tested" in text and "mm" not in text
    panels = render_panels(figure)
    columns = panels[0]["coloured"].any(axis=0)
    assert 0.25 < np.ptp(np.flatnonzero(columns)) / len(columns) < 0.6
    assert measure_fraction(panels[2:], "coloured") == 0


def test_every_contrast_of_five_groups_is_drawn_on_pages(model, tmp_path, capsys):
    with matplotlib.rc_context({"text.usetex": True}):  # as a user's matplotlibrc may set
        names = run_command(model, tmp_path, "compare", "--by=site", "--permutations=99", "--json")
    contrasts = json.loads(capsys.readouterr().out)["contrasts"]
    stems = ["map_site", "map_site_2", "map_site_3"]
    assert names == [f"{stem}.{extension}" for stem in stems for extension in ("png", "svg")]
    text = " ".join(read_svg_text(tmp_path / "out" / f"{stem}.svg") for stem in stems)
    assert len(contrasts) == 10 and "figure 3 of 3" in text
    for contrast in contrasts:
        first, second = contrast["groups"]
        assert MARKUP in first and text.count(f"red: {second} lies further out than {first},") == 1
    assert max(len(imread(tmp_path / "out" / f"{stem}.png")) for stem in stems) <= 2400


def test_long_names_stay_inside_a_page(model):
    sites = tuple(f"{letter} WWW\x07name" * 40 for letter in "abcde") * 4
    for figure in draw_maps(replace(model, covariates={"site": sites}), "site")[1].values():
        renderer = FigureCanvasAgg(figure).get_renderer()
        boxes = [text.get_window_extent(renderer) for text in figure.texts]
        assert figure.get_figheight() <= 12.001 and "\x07" not in get_text(figure)
        assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_report_marks_exploratory_maps_and_keeps_group_names(model, tmp_path):
    model = replace(model, covariates={"strain": ("_mutant", MARKUP) * 10}, units=None)
    shapekin.report(model, figures=tmp_path / "exploratory")
    text = read_svg_text(tmp_path / "exploratory" / "map_strain.svg")
    assert "Exploratory test" in text and "Outward displacement (input units)" in text
    shapekin.report(model, figures=tmp_path, by="strain", align="similarity")
    text = read_svg_text(tmp_path / "map_strain.svg")
    assert "Exploratory" not in text and "size is removed" in text
    text = read_svg_text(tmp_path / "scores_strain.svg")
    assert "_mutant" in text and MARKUP in text


@pytest.mark.parametrize(
    ("values", "extend"),
    [([-4, 4], "neither"), ([-5, 1], "min"), ([np.nan, 5], "max"), ([-5, 5], "both")],
)
def test_clipped_scale_is_marked(values, extend):
    scale = ColourScale.from_signed_values(np.array(values, float), "Deviation", 4)
    assert scale.extend == extend and ("clipped at ±4" in scale.label) == (extend != "neither")


@pytest.fixture(scope="module")
def fitted_model(model):
    """The first subject lacks one half, and lies far outside in the other. The rest lie inside."""
    observed = np.ones((SUBJECT_COUNT, POINT_COUNT), bool)
    observed[0] = find_long_half(model)
    deviation = np.full(observed.shape, -3.0)
    deviation[0] = np.where(observed[0], 6.5, np.nan)
    return add_arrays(
        replace(model, ids=(MARKUP, "../A 1", "a-1", *model.ids[3:])),
        observed=observed,
        deviation=deviation,
        uncertainty=np.where(observed, 0, 2.5),
        percentile=np.array([99.5, np.nan, *range(SUBJECT_COUNT - 2)]),
        missing_volume=np.array([12345.6, *[np.nan] * (SUBJECT_COUNT - 1)]),
    )


def draw_subject(model, row):
    """Draw one subject, as a suspect so that it comes first."""
    return next(list_subject_figures(model, [model.ids[row]]))[1]()


def test_fragment_shows_its_deviation_and_its_reconstruction(fitted_model):
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = draw_subject(fitted_model, 0)
    text = get_text(figure)
    assert f"{MARKUP} (suspect): atypicality percentile 99.5" in text
    assert "to +6.5" in text and "missing volume 12,346 mm³" in text
    assert [(bar.get_xlabel(), bar.get_xlim()) for bar in list_colour_bars(figure)] == [
        ("Deviation (standard deviations); colours are clipped at ±4", (-4, 4)),
        ("Uncertainty (mm)", (0, 2.5)),
    ]
    panels = render_panels(figure)
    assert len(panels) == 8
    for deviation, reconstruction in zip(panels[:4], panels[4:], strict=True):
        assert 0.3 < measure_fraction([deviation], "red") < 0.7
        assert 0.3 < measure_fraction([reconstruction], "coloured") < 0.7
        centres = [
            np.nonzero(panel["coloured"])[1].mean() / panel["coloured"].shape[1]
            for panel in (deviation, reconstruction)
        ]
        assert abs(centres[0] - centres[1]) > 0.25  # opposite halves


def test_whole_subject_shows_only_its_deviation(fitted_model):
    text = get_text(figure := draw_subject(fitted_model, 1))
    assert not any(word in text for word in ("percentile", "clipped", "Reconstruction", "grey"))
    assert len(panels := render_panels(figure)) == 4 and measure_fraction(panels, "blue") > 0.8


def test_mirrored_subject_is_drawn_as_in_its_file(fitted_model):
    assert fitted_model.mirrored[[4, 2]].tolist() == [False, True]
    first, second = (render_panels(draw_subject(fitted_model, row))[0]["drawn"] for row in (4, 2))
    columns = [np.flatnonzero(mask.any(axis=0)) for mask in (first, second)]
    first, second = (
        mask[:, indices[0] :][:, : min(map(len, columns))]
        for mask, indices in zip((first, second), columns, strict=True)
    )
    assert (first != second[:, ::-1]).mean() < 0.3 * (first != second).mean()


@pytest.mark.parametrize(
    ("absent", "expected_labels"),
    [
        (("deviation", "percentile"), ["Uncertainty"]),
        (("observed",), ["Deviation"]),
        (("deviation", "uncertainty", "missing_volume"), []),
    ],
)
def test_each_array_may_be_absent(fitted_model, absent, expected_labels):
    arrays = {key: rows for key, rows in fitted_model.subject_arrays.items() if key not in absent}
    model = replace(fitted_model, ids=tuple(map(str, range(SUBJECT_COUNT))), subject_arrays=arrays)
    figure = draw_subject(model, 0)
    assert [bar.get_xlabel().split()[0] for bar in list_colour_bars(figure)] == expected_labels
    assert len(panels := render_panels(figure)) == 4
    assert 0.3 < measure_fraction(panels, "coloured") < 0.7


@pytest.mark.parametrize(("name", "view_count"), [("parts", 4), ("contour", 1), ("cloud", 4)])
def test_other_kinds_of_shape_are_coloured(name, view_count):
    model = make_edge_case_models()[name]
    model = add_arrays(model, deviation=np.full(model.local_points.shape[:2], 3.5))
    panels = render_panels(draw_subject(model, 0))
    assert len(panels) == view_count and measure_fraction(panels, "red") > 0.4
    panels = render_panels(draw_maps(model, "group")[1]["map group"])
    assert len(panels) == 2 * min(view_count, 2) and measure_fraction(panels, "coloured") > 0


def test_map_of_one_part_shows_only_that_part():
    figure = draw_maps(make_edge_case_models()["parts"], "group", part="b")[1]["map group b"]
    columns = np.flatnonzero(render_panels(figure)[0]["drawn"].any(axis=0))
    assert "the part b" in get_text(figure) and (np.diff(columns) == 1).all()


def test_suspects_come_first_then_high_percentiles(fitted_model, monkeypatch):
    monkeypatch.setattr(subject_figures, "MAX_SUBJECT_FIGURES", 4)
    names = [name for name, _ in list_subject_figures(fitted_model, ["s05", "s03"])]
    assert names == [f"subject {name}" for name in ("s05", "s03", MARKUP, "s19")]


def test_evaluate_writes_safe_names_up_to_its_limit(fitted_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(subject_figures, "MAX_SUBJECT_FIGURES", 3)
    model = add_arrays(fitted_model, percentile=np.linspace(90, 10, SUBJECT_COUNT))
    names = run_command(model, tmp_path, "evaluate", "--json")
    assert names == ["subject_a_1-2.png", "subject_a_1.png", "subject_b_nope_b.png"]
    output = capsys.readouterr()
    assert "3 of 20 subjects; the limit is 3" in output.err and json.loads(output.out)["ids"]
    with pytest.raises(shapekin.InputError, match="already exists"):
        run_command(model, tmp_path, "evaluate")
    assert run_command(model, tmp_path, "evaluate", "--overwrite") == names


def test_evaluate_rejects_figures_of_a_file_without_maps(model, tmp_path):
    with pytest.raises(shapekin.InputError, match=r"model\.h5: has no deviation map"):
        run_command(model, tmp_path, "evaluate")
    assert not (tmp_path / "out").exists()

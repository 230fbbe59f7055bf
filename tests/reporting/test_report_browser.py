"""What the page draws and reads out. Most tests run at a desktop's and at a phone's width."""

import base64
import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from known_models import make_edge_case_models
from report_browser import DESKTOP, PHONE, Page, decode_png, find_programs, start_chromium
from report_models import (
    GROUPS,
    LESION_POINT,
    MARKUP,
    MEASURES,
    STUDY_IDS,
    build_study_model,
    compute_study_posterior,
    make_fitted_model,
    make_study_shapes,
)
from scipy import ndimage
from selenium import webdriver
from selenium.webdriver import Keys

import shapekin
from shapekin.reporting.payload import subject_shapes

BONE_ID = STUDY_IDS[5]
VIEWERS = ("mode-viewer", "subject-viewer", "group-viewer")
both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])


def make_one_mode_model():
    """Return a model whose only mode, like those of `em`, is weaker than that of a PCA."""
    model = make_edge_case_models()["parts"]
    scores = 0.9 * model.scores[:, :1]
    return replace(model, modes=model.modes[:1], std=0.9 * model.std[:1], scores=scores)


@pytest.fixture(scope="module")
def write_page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")

    @cache
    def write_named_page(name):
        path = directory / f"{name}.html"
        if name == "study":
            keywords = {"title": MARKUP, "by": ["<i>group", "age"], "measures": MEASURES}
            return shapekin.report(build_study_model(), path, permutations=999, **keywords)[0]
        if name == "one mode":
            return shapekin.report(make_one_mode_model(), path, by="group", part="b")[0]
        if name == "posterior":
            return shapekin.report(compute_study_posterior(), path)[0]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subject_shapes, "_MAX_POINTS", 256)
            patch.setattr(subject_shapes, "_MIN_DETAILED", 5)
            model = make_fitted_model() if name == "fitted" else make_edge_case_models()[name]
            return shapekin.report(model, path)[0]

    return write_named_page


@pytest.fixture(scope="module")
def chromium():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def open_page(chromium, write_page):
    pages = []

    def open_named_page(name, width=DESKTOP):
        pages.append(Page(chromium, write_page(name), width))
        return pages[-1]

    yield open_named_page
    assert all(page.list_errors() == [] for page in pages)


def measure_mismatch(actual, expected):
    """Return the mean distance between corresponding points after the best rotation."""
    a, b = actual - actual.mean(axis=0), expected - expected.mean(axis=0)
    u, _, vt = np.linalg.svd(a.T @ b)
    assert np.linalg.det(u @ vt) > 0
    return np.linalg.norm(a @ u @ vt - b, axis=1).mean()


def parse_numbers(text):
    return [float(n) for n in re.findall(r"[-+]?\d+(?:\.\d+)?", text.replace("−", "-"))]


def count_colour(pixels, colour, tolerance=6):
    return (np.abs(pixels - [*colour, 255]).max(axis=-1) <= tolerance).sum()


def count_red(pixels):
    return ((pixels[..., 0] > 1.6 * pixels[..., 2]) & (pixels[..., 3] == 255)).sum()


def is_whole_and_large(pixels):
    """Return whether a shape is drawn, and does not touch the edge of the canvas."""
    is_drawn = pixels[..., 3] > 0
    return is_drawn.mean() > 0.03 and is_drawn.sum() == is_drawn[2:-2, 2:-2].sum()


@both_widths
def test_suspect_shows_its_input_with_the_fit_and_their_distance(open_page, width):
    page = open_page("study", width)
    assert page.read_text("#subject-id") == "ring"
    assert "ring" in page.read_text("#verdict")
    torus, model = make_study_shapes()[-1], build_study_model()
    fit = model.get_registered_surface("ring")
    distances = np.linalg.norm(fit.project(torus.vertices) - torus.vertices, axis=1)
    drawn = page.read_vertices("subject-viewer")
    assert np.sort(np.linalg.norm(drawn - drawn.mean(axis=0), axis=1)) == pytest.approx(
        np.sort(np.linalg.norm(torus.vertices, axis=1)), abs=0.01
    )
    assert measure_mismatch(page.read_vertices("subject-viewer", 1), fit.vertices) < 0.1
    reach = parse_numbers(page.read_text("#subject-details").partition("reaches")[2])[0]
    top_tick = parse_numbers(page.read_text("#subject-viewer .ticks"))[-1]
    assert reach == top_tick == pytest.approx(distances.max(), rel=0.01)
    page.choose_option("#landmark-display", "Hidden")
    with_fit = page.read_pixels("subject-viewer")
    page.choose_option("#subject-view", "Input alone")
    alone = page.read_pixels("subject-viewer")
    assert count_colour(with_fit, (50, 100, 160), 30) > 200
    assert count_colour(alone, (50, 100, 160), 30) == 0
    assert ndimage.label(alone[..., 3] == 0)[1] == 2  # the background, and the torus's hole
    page.press_button("#subject-viewer", "Find peak")
    assert page.read_text("#subject-viewer .readout") == f"{reach:#.3g} mm from the fit"


@both_widths
def test_group_map_has_its_full_range_a_legend_and_values(open_page, width):
    page = open_page("study", width)
    result = shapekin.compare(build_study_model(), "<i>group", permutations=999, classify=False)
    assert page.read_texts("#contrast-table td:first-child")[1:] == list(result.displacement)
    page.choose_option("#contrast", "wild - mutant")
    values = result.displacement["wild - mutant"]
    limit = max(np.abs(other).max() for other in result.displacement.values())
    assert parse_numbers(page.read_text("#group-viewer .ticks")) == pytest.approx(
        [-limit, 0, limit], rel=0.005
    )
    legend = "Red: wild lies further out than mutant, in mm; size is included"
    assert page.read_text("#group-viewer .scale-title") == legend
    assert parse_numbers(page.read_text("#map-status"))[:2] == pytest.approx(
        [values.min(), values.max()], rel=0.005
    )
    page.press_button("#group-viewer", "Find peak")
    assert count_red(page.read_pixels("group-viewer")) > 300
    points = np.reshape(page.evaluate("[...data.points.positions]"), (-1, 3))
    point = int(np.argsort(values)[-2])
    page.point_at(page.locate_point("group-viewer", points[point]))
    index, value, p_corrected, _ = parse_numbers(page.read_text("#group-viewer .readout"))
    contrast = next(test for test in result.contrasts if test.name == "wild - mutant")
    assert (index, value) == (point, pytest.approx(values[point], rel=0.005))
    assert 1 <= p_corrected / contrast.points["p_corrected"][point] + 1e-9 < 1.1
    page.choose_option("#threshold", "Significant, maximum statistic")
    page.choose_option("#contrast", f"mutant - {GROUPS[1]}")
    assert "None of 128 points is significant" in page.read_text("#map-status")
    assert count_red(page.read_pixels("group-viewer")) == 0
    assert "not significant" in page.read_text("#group-viewer .keys")
    page.choose_option("#term", "age")
    assert "in mm per unit of age" in page.read_text("#group-viewer .scale-title")


@both_widths
def test_controls_agree_with_the_pictures_after_back(open_page, width):
    page, model = open_page("study", width), build_study_model()
    page.find("#sliders input").send_keys(Keys.END)
    deformed = model.surface([3 * model.std[0]]).vertices
    assert measure_mismatch(page.read_vertices("mode-viewer"), deformed) < 0.1
    page.choose_option("#threshold", "Significant, maximum statistic")
    page.choose_option("#score-x", page.read_texts("#score-x option")[4])
    page.replace_text("#point-index", "7")
    page.replace_text("#search", "visit_1")
    page.driver.get("about:blank")
    page.driver.back()
    get_value = "document.querySelector(arguments[0]).value"
    score = float(page.evaluate(get_value, "#sliders input"))
    expected = model.surface([score * model.std[0]]).vertices
    assert measure_mismatch(page.read_vertices("mode-viewer"), expected) < 0.1
    is_masked = "not significant" in page.read_text("#group-viewer .keys")
    assert is_masked == bool(page.evaluate(get_value, "#threshold"))
    mode = int(page.evaluate(get_value, "#score-x")) + 1
    assert page.read_texts("#score-plot .xtitle")[0].startswith(f"Mode {mode} ")
    assert bool(page.read_text("#point-status")) == bool(page.evaluate(get_value, "#point-index"))
    assert ("match" in page.read_text("#list-status")) == bool(page.evaluate(get_value, "#search"))


@both_widths
def test_list_reaches_every_subject_and_steps_within_the_search(open_page, width):
    page, listed = open_page("fitted", width), []
    for expected in ("1 to 100", "101 to 200", "201 to 230"):
        assert page.read_text("#list-status") == f"Rows {expected} of 230"
        listed += page.read_texts("#subject-list td:first-child")
        page.find("#next-page").click()
    assert sorted(listed) == sorted(make_fitted_model().ids)
    page.replace_text("#search", "s21")
    matches, visited = page.read_texts("#subject-list td:first-child"), []
    assert page.read_text("#list-status") == "Rows 1 to 11 of 11 that match, among 230"
    page.find("#search").send_keys(Keys.ARROW_DOWN)
    for button in ("#next", "#next", "#previous"):
        page.find(button).click()
        visited.append(page.read_text("#subject-id"))
    assert visited == [matches[1], matches[2], matches[1]]
    page.find("#search").send_keys(Keys.ENTER)
    assert page.read_text("#subject-id") == "s21"
    page.find("#subject-list").send_keys(Keys.END)
    assert page.read_text("#subject-id") == matches[-1]
    page.replace_text("#search", "nobody")
    assert page.read_text("#list-status") == "None of the 230 ids matches"
    page.open_subject(listed[-1])
    assert "Not shown: the page holds it for only" in page.read_text("#subject-details")
    page.replace_text("#search", "")
    page.press_button("#subject-list", "Percentile")
    assert page.read_texts("#subject-list td:first-child")[:2] == ["s07", "s229"]

    page.replace_text("#point-index", "300")
    assert page.read_text("#point-status") == "There is no such point. The points are 0 to 299."
    embedded = page.evaluate("[...data.points.indices]")
    page.replace_text("#point-index", str(min(set(range(300)) - set(embedded))))
    assert "is not in this page, which holds 256 of the 300" in page.read_text("#point-status")
    points = np.reshape(page.evaluate("[...data.points.positions]"), (-1, 3))
    page.replace_text("#point-index", str(embedded[points[:, 2].argmin()]))
    assert "is behind the surface" in page.read_text("#point-status")
    ring_area = count_colour(page.read_pixels("subject-viewer"), (17, 17, 17))
    page.find("#reveal-point").click()
    assert "is the black dot" in page.read_text("#point-status")
    assert count_colour(page.read_pixels("subject-viewer"), (17, 17, 17)) > 1.3 * ring_area > 100


@pytest.mark.parametrize("width", [DESKTOP])
def test_mode_shares_agree_and_no_mode_is_plotted_against_itself(open_page, width):
    page = open_page("one mode", width)
    (share,) = parse_numbers(page.read_text("#sliders small"))
    assert page.evaluate("document.querySelector('#charts .plot').data[0].y") == [
        pytest.approx(share, abs=0.05)
    ]
    assert share < 99 * shapekin.evaluate(make_one_mode_model()).compactness[0]
    assert "use a PCA" in page.read_text("#curves .caption")
    assert page.read_texts("#scores .xtitle") == ["group"]
    assert page.read_texts("#scores .ytitle") == [f"Mode 1 ({share}%), SD"]
    points = np.reshape(page.evaluate("[...data.points.positions]"), (-1, 3))
    assert ndimage.label(page.read_pixels("group-viewer")[..., 3] > 0)[1] == 1
    page.choose_option("#group-viewer select", "All parts")
    assert ndimage.label(page.read_pixels("group-viewer")[..., 3] > 0)[1] == 2
    page.point_at(page.locate_point("group-viewer", points[points[:48, 1].argmax()]))
    assert page.read_text("#group-viewer .readout").endswith("(a): not tested")


@both_widths
def test_pointer_turns_the_shape_and_follows_a_point(open_page, width):
    page = open_page("study", width)
    page.open_subject(BONE_ID)
    page.choose_option("#landmark-display", "Hidden")
    initial = page.read_pixels("subject-viewer")
    corner, size = page.scroll_to("#subject-viewer canvas")
    centre = corner + size / 2
    outside = np.array(
        [centre[0] + 150, corner[1] + size[1] + 30 if width == DESKTOP else centre[1]]
    )
    page.drag([centre], [outside])
    turned = page.read_viewer("subject-viewer", "camera.rotation")
    assert turned[0][0] < 0.9 and (page.read_pixels("subject-viewer") != initial).mean() > 0.03
    assert page.find("#point-index").get_attribute("value") == ""
    points = page.read_vertices("subject-viewer", 1)
    point = int((points @ turned[2]).argmax())
    page.tap(page.locate_point("subject-viewer", points[point]))
    assert page.read_text("#point-status") == f"Point {point} is the black dot."
    assert page.read_viewer("subject-viewer", "camera.rotation") == turned
    page.open_subject(STUDY_IDS[6])
    position = page.read_viewer("subject-viewer", "scene.markers[0].position")
    model, shown = build_study_model(), page.read_vertices("subject-viewer", 1)
    assert measure_mismatch(shown, model.local_points[6]) < 0.01
    assert position == shown[point].tolist()
    assert page.read_viewer("subject-viewer", "camera.rotation") == turned


def test_phone_pinches_to_zoom_and_swipes_to_scroll(open_page):
    page = open_page("study", PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    heights = page.evaluate(
        "[...document.querySelectorAll('#subject-list td span')].map((id) => id.offsetHeight)"
    )
    assert max(heights) < 25
    assert (
        page.evaluate(
            "document.querySelector(arguments[0]).scrollWidth", f"span[title='{BONE_ID}']"
        )
        <= page.find(f"span[title='{BONE_ID}']").size["width"] + 1
    )
    area = (page.read_pixels("mode-viewer")[..., 3] > 0).sum()
    corner, size = page.scroll_to("#mode-viewer canvas")
    centre, spread = corner + size / 2, np.array([[-20, -40], [20, 40]])
    page.drag(centre + 1.5 * spread, centre + 0.75 * spread)
    assert (page.read_pixels("mode-viewer")[..., 3] > 0).sum() == pytest.approx(area / 4, rel=0.05)
    assert page.read_viewer("mode-viewer", "camera.rotation") == np.eye(3).tolist()
    for selector in ("#mode-viewer canvas", "#score-plot", "#charts .plot"):
        corner, size = page.scroll_to(selector)
        start, scroll = corner + size / 2, page.evaluate("scrollY")
        page.drag([start], [start - [0, 120]])
        page.wait_until(lambda scroll=scroll: page.evaluate("scrollY") > scroll + 50)
    assert page.read_viewer("mode-viewer", "camera.rotation") == np.eye(3).tolist()


@both_widths
def test_keyboard_moves_the_shape_and_selects_scores(open_page, width):
    page, model = open_page("study", width), build_study_model()
    canvas, initial = page.find("#mode-viewer canvas"), page.read_pixels("mode-viewer")
    canvas.send_keys("-")
    area_ratio = page.read_pixels("mode-viewer")[..., 3].sum() / initial[..., 3].sum()
    assert area_ratio == pytest.approx(1 / 1.25**2, rel=0.02)
    canvas.send_keys("0", *[Keys.ARROW_RIGHT] * 6)  # a quarter turn shows the bone end-on
    columns = [
        pixels[..., 3].any(axis=0).sum() for pixels in (page.read_pixels("mode-viewer"), initial)
    ]
    assert columns[0] < 0.6 * columns[1]
    canvas.send_keys("0", Keys.ENTER)
    assert (page.read_pixels("mode-viewer") == initial).all()
    assert page.read_text("#mode-viewer .readout") == "0 mm from the mean"

    ids = [model.ids[row] for row in np.argsort(model.scores[:, 1])]
    page.open_subject(ids[10])
    page.find("#score-plot").send_keys(Keys.ARROW_UP)
    assert page.read_text("#score-readout b") == page.read_text("#subject-id") == ids[11]
    page.wait_until(lambda: page.read_traces("score-plot")["selected"]["ids"] == [ids[11]])
    traces, scores = page.read_traces("score-plot"), model.scores / model.std
    assert traces["suspect"]["ids"] == shapekin.evaluate(model).suspects
    assert traces["selected"]["x"] + traces["selected"]["y"] == pytest.approx(
        scores[model.ids.index(ids[11]), :2], abs=1e-3
    )
    corner, size = page.scroll_to("#score-plot .trace:nth-last-child(2) .point")
    page.tap(corner + size / 2)
    page.wait_until(lambda: page.read_text("#subject-id") == "ring")
    page.find("#score-plot").send_keys(Keys.ENTER)
    assert page.driver.switch_to.active_element == page.find("#subject-viewer canvas")

    labels = page.read_texts("#score-x option")
    page.choose_option("#score-x", labels[1])
    assert page.read_texts("#score-plot :is(.xtitle, .ytitle)") == [
        f"{labels[k]}, SD" for k in (1, 0)
    ]
    assert len(labels) == 24 and len(page.read_texts("#sliders label")) == 10
    assert page.read_text("#mode-note").startswith("14 more modes explain")
    page.find("#more-modes").send_keys(Keys.ENTER)
    page.driver.switch_to.active_element.send_keys(Keys.END)
    assert page.read_texts("#sliders output")[9:12] == ["0.0", "+3.0", "0.0"]
    expected = model.surface([*[0] * 10, 3 * model.std[10]]).vertices
    mismatch = measure_mismatch(page.read_vertices("mode-viewer"), expected)
    assert mismatch < 0.6 * measure_mismatch(model.surface().vertices, expected)


@both_widths
def test_shapes_survive_resizing_printing_and_saving(open_page, width, tmp_path):
    page = open_page("study", width)
    page.find("#group-viewer canvas").send_keys(*[Keys.ARROW_RIGHT] * 6, *[Keys.ARROW_UP] * 6)
    for new_width in (width // 2 + 125, width):
        page.resize_window(new_width)
        page.wait_until(
            lambda w=new_width: page.evaluate("document.documentElement.scrollWidth") <= w
        )
        assert all(is_whole_and_large(page.read_pixels(viewer)) for viewer in VIEWERS)
        assert all(
            page.read_viewer(viewer, "canvas.width")
            == 2 * page.read_viewer(viewer, "canvas.clientWidth")
            for viewer in VIEWERS
        )

    pdf = base64.b64decode(page.driver.execute_cdp_cmd("Page.printToPDF", {})["data"])
    images = re.findall(rb"/Width (\d+)\s*/Height \d+\s*/ColorSpace \[.*?/Length (\d+)", pdf, re.S)
    # A blank image of this size compresses to under 5 kB.
    assert sum(int(w) > 600 and int(length) > 15_000 for w, length in images) == len(VIEWERS)

    behaviour = {"behavior": "allow", "downloadPath": str(tmp_path)}
    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
    page.choose_option("#contrast", "wild - mutant")
    page.press_button("#group-viewer", "Save PNG")
    page.find("#charts [data-title^=Download]").send_keys(Keys.ENTER)
    names = ["Compactness.svg", "Map_of_i_group_wild_mutant.png"]
    paths = [tmp_path / f"script_alert_1_script_{name}" for name in names]
    page.wait_until(lambda: sorted(tmp_path.iterdir()) == paths)
    image, height = (
        decode_png(paths[1].read_bytes()),
        page.read_viewer("group-viewer", "canvas.height"),
    )
    assert (image[:height, :, 0] < 240).mean() > 0.03
    assert count_colour(image[height:], (169, 44, 40)) > 20  # the end of the colour bar


@both_widths
def test_fitted_subjects_show_deviations_and_reconstructions(open_page, width):
    page = open_page("fitted", width)
    assert page.read_texts("nav a")[0] == "Subjects"
    assert "The most atypical is s07, at percentile 99.8" in page.read_text("#findings")
    page.open_subject("s07")
    assert parse_numbers(page.read_text("#subject-viewer .ticks")) == [-6.5, 0, 6.5]
    assert page.read_text("#subject-viewer .scale-title").startswith(
        "Red: further out than expected"
    )
    assert "drawn from 256 of the 300 points" in page.read_text("#subject-viewer .keys")
    assert "−6.5 to +1.0 SD; −9.1 to +1.4 mm" in page.read_text("#subject-details")
    page.press_button("#subject-viewer", "Find peak")
    readout = page.read_text("#subject-viewer .readout")
    assert readout.endswith("−6.5 SD, −9.1 mm from the expected surface")
    mean = make_fitted_model().mean
    assert np.linalg.norm(mean[int(parse_numbers(readout)[0])] - mean[LESION_POINT]) < 8
    pixels = page.read_pixels("subject-viewer")
    assert (pixels[..., 2] > 2 * pixels[..., 0]).sum() > 300 and count_red(pixels) == 0
    page.open_subject("s08")
    details = page.read_text("#subject-details")
    assert "uncertainty of up to 2.50 mm" in details and "1,234 mm³" in details
    page.press_button("#subject-viewer", "Reset")
    vertices, readouts = page.read_vertices("subject-viewer"), set()
    for vertex in (vertices[:, 0].argmin(), vertices[:, 0].argmax()):
        page.point_at(page.locate_point("subject-viewer", 0.85 * vertices[vertex]))
        readouts.add(page.read_text("#subject-viewer .readout").partition(": ")[2])
    assert readouts == {"observed", "predicted, with an uncertainty of 2.50 mm"}
    page.open_subject("s09")
    assert page.read_texts("#subject-view option") == [
        "Fit, with its points",
        "Reconstruction, with its uncertainty",
    ]


@pytest.mark.parametrize("width", [PHONE])
def test_landmarks_and_measurements_are_shown_as_text_and_offline(open_page, write_page, width):
    page, model = open_page("study", width), build_study_model()
    assert page.read_text("h1") == MARKUP
    assert {MARKUP, "=1+1", "<!--"} < set(page.read_texts("#subject-list td:first-child"))
    assert {"<i>group", *GROUPS} < set(page.read_texts("#score-plot .legend text"))
    assert "<u>ridge" in page.read_texts("#landmark-plot .ytick text")
    table = shapekin.transfer_landmarks(model)
    for row, source, colour in ((0, "given", (11, 122, 83)), (5, "transferred", (91, 52, 166))):
        page.open_subject(model.ids[row])
        assert page.read_texts("#subject-viewer .keys span")[-1].endswith(f"{source} landmark")
        assert count_colour(page.read_pixels("subject-viewer"), colour) > 30
        positions = np.array(
            page.read_viewer("subject-viewer", "scene.markers.map((m) => [...m.position])")
        )
        actual = np.vstack([positions, page.read_vertices("subject-viewer", 1)])
        expected = np.vstack([table.positions[row], model.local_points[row]])
        assert len(actual) * measure_mismatch(actual, expected) < 0.2
        nearest = positions[:, 2].argmax()
        page.point_at(page.locate_point("subject-viewer", positions[nearest]))
        assert page.read_text("#subject-viewer .readout").startswith(
            f"{table.names[nearest]}: {source}"
        )
    spans = shapekin.measure(model, MEASURES).values["<i>span"]
    assert f"<i>span {spans[5]:#.4g} mm" in page.read_text("#measurement-readout")
    cells = page.read_texts("#measurement-table tbody tr:first-child td")
    assert (cells[0], float(cells[4])) == (
        "<i>span (mm)",
        pytest.approx(np.median(spans), rel=1e-3),
    )
    trace = page.read_traces("measurement-plot")["wild"]
    assert trace["y"] == pytest.approx([spans[model.ids.index(name)] for name in trace["ids"]])
    log = page.driver.get_log("performance")
    events = [json.loads(entry["message"])["message"] for entry in log]
    urls = {e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")}
    assert {url for url in urls if not url.startswith("data:")} == {write_page("study").as_uri()}


@pytest.mark.parametrize("width", [PHONE])
def test_contour_is_one_dark_closed_line(open_page, width):
    page = open_page("contour", width)
    for viewer in VIEWERS:
        pixels = page.read_pixels(viewer)
        is_drawn = pixels[..., 3] > 200
        assert (ndimage.label(is_drawn)[1], ndimage.label(~is_drawn)[1]) == (1, 2)
        assert pixels[is_drawn][:, :3].mean() < 150
    assert "exploratory" in page.read_text("#groups")


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        ("posterior", ["subjects", "modes", "curves", "settings"]),
        ("no modes", ["modes", "subjects", "settings"]),
        ("cloud", ["modes", "subjects", "scores", "groups", "curves", "settings"]),
    ],
)
def test_page_has_only_the_sections_of_its_model(open_page, name, sections):
    page = open_page(name)
    visible = "[...document.querySelectorAll('section')].filter((s) => s.checkVisibility())"
    assert page.evaluate(f"{visible}.map((section) => section.id)") == sections
    assert page.read_pixels("mode-viewer")[..., 3].mean() > 3
    if name == "posterior":
        assert page.read_text("#findings").startswith("This is a prediction, given 3 landmarks.")
        assert page.read_text("#mode-viewer .scale-title").startswith("Root mean square")


def test_firefox_draws_the_page_without_script_errors(write_page, tmp_path):
    binary, driver = find_programs("firefox", "geckodriver")
    # Firefox has no log of the console, so a copy of the page records its own errors.
    recorder = """<script>errors = [];
        for (const type of ["error", "unhandledrejection", "securitypolicyviolation"])
            addEventListener(type, (event) => errors.push(`${type} ${event.message}`));</script>"""
    path = tmp_path / "report.html"
    html = write_page("study").read_text("utf-8")
    path.write_text(html.replace("<body>", f"<body>{recorder}", 1), "utf-8")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as firefox:
        firefox.get(path.as_uri())
        for selector, keys in {
            "#sliders input": Keys.END,
            "#subject-viewer canvas": Keys.ARROW_LEFT + Keys.ENTER,
            "#score-plot": Keys.ARROW_UP + Keys.ARROW_DOWN,
            "#threshold": Keys.ARROW_DOWN,
        }.items():
            firefox.find_element("css selector", selector).send_keys(keys)
        assert firefox.find_element("id", "point-status").text.startswith("Point ")
        for viewer in VIEWERS:
            image = firefox.find_element("css selector", f"#{viewer} canvas").screenshot_as_png
            assert (decode_png(image)[..., 0] < 240).mean() > 0.05
        firefox.execute_script(
            "const s = createElement('script', 'fail()'); document.body.append(s)"
        )
        assert firefox.execute_script("return errors") == [
            "error ReferenceError: fail is not defined"
        ]

"""Models that exercise each section of a report, and the decoding of a page's data."""

import base64
import json
from dataclasses import replace
from functools import cache

import numpy as np
from known_models import make_file_frames, make_known_model
from shapes import make_torus

import shapekin
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones
from shapekin.geometry.transforms import apply

MARKUP = "<script>alert(1)</script>"
GROUPS = ("mutant", "<b>$\\nope$</b>", "wild")
STUDY_IDS = (
    MARKUP,
    "=1+1",
    "<!--",
    *(f"patient_2024_visit_{row:02}" for row in range(3, 24)),
    "ring",
)
LANDMARK_VERTICES = {"tip": 40, "<u>ridge": 300, "base": 560}
MEASURES = [("<i>span", "distance", "tip base"), ("volume", "volume", "")]
BUMP_HEIGHT = 4.0
LESION_POINT = 20


@cache
def make_study_shapes():
    """Return 24 bones in three groups, and a torus. The last group has a bump."""
    shapes = bones(24, vertices=600)
    profile = np.exp(-np.sum((shapes[0].vertices - shapes[0].vertices[150]) ** 2, axis=1) / 60)
    for row in range(2, 24, 3):
        bump = BUMP_HEIGHT * profile[:, None] * shapes[row].normals()
        shapes[row] = Surface(shapes[row].vertices + bump, shapes[row].faces)
    return [*shapes, make_torus(22, 7)]


@cache
def build_study_model():
    """Return a model of the study's shapes, with landmarks on the first three."""
    shapes = make_study_shapes()
    model = shapekin.build(shapes, points=128, units="mm")
    landmarks = {name: np.full((len(shapes), 3), np.nan) for name in LANDMARK_VERTICES}
    for name, vertex in LANDMARK_VERTICES.items():
        landmarks[name][:3] = [shape.vertices[vertex] for shape in shapes[:3]]
    covariates = {"<i>group": (*GROUPS * 8, ""), "age": ("", *map(str, range(20, 43)), "")}
    return replace(model, ids=STUDY_IDS, landmarks=landmarks, covariates=covariates)


@cache
def make_fitted_model(subject_count=230, point_count=300):
    """Return a fitted file in which s07 has a lesion, and s08 and s09 are reconstructions."""
    model = make_known_model(bones(12, vertices=600), point_count, units="mm")
    rows = np.arange(subject_count) % 12
    shape = (subject_count, point_count)
    deviation = np.random.default_rng(0).uniform(-1, 1, shape)
    deviation[7, np.linalg.norm(model.mean - model.mean[LESION_POINT], axis=1) < 8] = -6.5
    observed = np.ones(shape, bool)
    observed[8] = apply(make_file_frames(1)[0], model.local_points[0])[:, 0] < 5
    observed[9] = False
    arrays = {name: values[rows] for name, values in model.subject_arrays.items()}
    arrays["input_cells"][9] = 0  # only landmarks are known of s09
    percentile = np.linspace(1, 90, subject_count)
    percentile[7], percentile[9] = 99.8, np.nan
    arrays |= {
        "deviation": np.where(observed, deviation, np.nan),
        "deviation_distance": np.where(observed, 1.4 * deviation, np.nan),
        "percentile": percentile,
        "observed": observed,
        "uncertainty": np.where(observed, 0, 2.5),
        "missing_volume": np.where(np.arange(subject_count) == 8, 1234.0, np.nan),
    }
    return replace(
        model,
        ids=tuple(f"s{row:02}" for row in range(subject_count)),
        local_points=model.local_points[rows],
        transforms=model.transforms[rows],
        scores=model.scores[rows],
        subject_arrays=arrays,
        notes=((),) * subject_count,
        provenance={"fit": {}},
    )


@cache
def compute_study_posterior():
    """Return the study's model, given three landmarks of a new bone."""
    vertices = bones(1, vertices=600, seed=5)[0].vertices
    landmarks = {name: vertices[index] for name, index in LANDMARK_VERTICES.items()}
    return build_study_model().compute_posterior(landmarks=landmarks)


def read_page_data(path):
    """Return a page's data with its arrays decoded. Quantised rows become (n, size) floats."""

    def decode_object(value):
        if value.keys() == {"dtype", "base64"}:
            return np.frombuffer(base64.b64decode(value["base64"]), f"<{value['dtype']}")
        if value.keys() == {"steps", "codes"}:
            codes = value["codes"].reshape(len(value["steps"]), -1 if value["steps"].size else 0)
            is_missing = codes == np.iinfo(codes.dtype).min
            return np.where(is_missing, np.nan, codes * value["steps"][:, None])
        return value

    text = path.read_text("utf-8").split('id="data">')[1].split("</script>")[0]
    return json.loads(text, object_hook=decode_object)

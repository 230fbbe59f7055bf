"""Model files from released versions load completely, and still fit, export and report."""

import json
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
import version_2_cohorts
from version_1_cohorts import BUILDS, DIRECTORY, make_single_part, make_sources, make_three_parts

import shapekin
from shapekin.geometry.synthetic import bones
from shapekin.pipeline.export import FORMATS

MODEL_PATHS = {
    **{f"1/{name}": DIRECTORY / f"{name}.h5" for name in ("particles", *BUILDS, "fitted")},
    **{
        f"2/{name}": version_2_cohorts.DIRECTORY / f"{name}.h5"
        for name in ("dense", "parts", "fitted")
    },
}
VERSION_2_PREFIXES = (
    "subject_arrays/input_",
    "subject_arrays/field_",
    "dense_parts/",
    *(
        f"subject_arrays/{name}"
        for name in ("vertices", "vertex_grid", "pose_margin", "mirror_margin")
    ),
)


def read_datasets(path, version):
    """Return the header and the datasets by HDF5 path, using only h5py."""
    datasets = {}

    def store_dataset(name, item):
        if isinstance(item, h5py.Dataset):
            datasets[name] = item[()]

    with h5py.File(path) as file:
        assert file.attrs["version"] == version
        file.visititems(store_dataset)
    return json.loads(datasets.pop("header").tobytes()), datasets


def get_value(model, dataset_path):
    value = model
    for key in map(unquote, dataset_path.split("/")):
        value = value[key] if isinstance(value, dict) else getattr(value, key)
    return value


@pytest.mark.parametrize("name", MODEL_PATHS)
def test_every_stored_value_is_loaded(name):
    header, datasets = read_datasets(MODEL_PATHS[name], int(name[0]))
    model = shapekin.load(MODEL_PATHS[name])
    assert len(datasets) > 12
    for dataset_path, expected in datasets.items():
        np.testing.assert_array_equal(get_value(model, dataset_path), expected, strict=True)
    assert json.loads(json.dumps({key: getattr(model, key) for key in header})) == header


@pytest.mark.parametrize("name", MODEL_PATHS)
def test_released_model_is_exported_and_reported(name, tmp_path):
    model = shapekin.load(MODEL_PATHS[name])
    for format in FORMATS:
        assert shapekin.export(model, tmp_path / format, format)
    points = np.loadtxt(next((tmp_path / "particles").glob(f"{model.ids[0]}_*local.particles")))
    assert np.abs(model.local_points[0] - points[0]).max(axis=1).min() < 1e-9
    (page,) = shapekin.report(model, tmp_path / "report.html")
    assert shapekin.evaluate(model).verdict in page.read_text()


@pytest.mark.parametrize("name", BUILDS)
def test_released_model_fits_its_training_subjects(name):
    model = shapekin.load(DIRECTORY / f"{name}.h5")
    fitted = shapekin.fit(model, make_sources(BUILDS[name][0]))
    errors = np.linalg.norm(fitted.local_points - model.local_points, axis=2)
    assert errors.mean() < 0.75 * np.linalg.norm(model.world_points - model.mean, axis=2).mean()


@pytest.mark.parametrize("name", BUILDS)
def test_new_build_stores_the_same_keys(name, tmp_path):
    make_parts, keywords = BUILDS[name]
    shapekin.build(make_sources(make_parts), out=tmp_path / "new.h5", **keywords)
    old_header, old_datasets = read_datasets(DIRECTORY / f"{name}.h5", 1)
    new_header, new_datasets = read_datasets(tmp_path / "new.h5", 2)
    version_1_keys = {key for key in new_datasets if not key.startswith(VERSION_2_PREFIXES)}
    assert version_1_keys == old_datasets.keys() and new_header.keys() == old_header.keys()
    assert new_header["provenance"]["recipe"] == old_header["provenance"]["recipe"] | {
        "mirror": "auto"
    }
    assert new_header["provenance"].keys() >= old_header["provenance"].keys()


def test_released_shard_merges_with_new_shard():
    sources = make_sources(make_single_part)
    shards = [DIRECTORY / "fitted.h5", shapekin.fit(DIRECTORY / "em.h5", sources, shard="2/2")]
    assert shapekin.merge(shards).ids == ("s0", "s1", "s2", "s3")
    with pytest.raises(shapekin.InputError, match="missing: 2/2"):
        shapekin.merge(shards[0])


def test_version_2_shard_merges_with_new_shard():
    shard = shapekin.fit(MODEL_PATHS["2/parts"], make_sources(make_three_parts), shard="2/2")
    merged = shapekin.merge([MODEL_PATHS["2/fitted"], shard])
    assert merged.ids == ("s0", "s1", "s2", "s3") and list(merged.dense_parts) == ["upper", "lower"]
    np.testing.assert_array_equal(
        merged.get_registered_surface("s1").vertices, shard.get_registered_surface("s1").vertices
    )


def test_file_fitted_to_version_1_model_uses_the_template(tmp_path):
    sources = make_sources(make_single_part)
    shapekin.fit(DIRECTORY / "em.h5", sources, out=tmp_path / "fitted.h5")
    fitted = shapekin.load(tmp_path / "fitted.h5")
    surface = fitted.get_registered_surface("s1")
    assert not fitted.dense_parts and np.array_equal(surface.faces, fitted.template["shape"].faces)
    assert shapekin.export(fitted, tmp_path / "meshes", "meshes")
    assert shapekin.report(fitted, tmp_path / "report.html")


def test_first_released_model_keeps_its_values():
    model = shapekin.load(DIRECTORY / "particles.h5")
    assert model.std == pytest.approx([5.704026, 0.621547])
    assert np.allclose(model.instance(model.scores), model.world_points)
    assert len(model.surface(model.scores[0]).vertices) == 100
    assert shapekin.evaluate(model).compactness[-1] == pytest.approx(1)
    assert shapekin.fit(model, bones(1, vertices=100)).local_points.shape == (1, 16, 3)


def test_model_loads_while_open_in_h5py():
    with h5py.File(DIRECTORY / "particles.h5", "r") as file:
        assert np.array_equal(shapekin.load(DIRECTORY / "particles.h5").mean, file["mean"])

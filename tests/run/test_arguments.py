"""An invalid argument raises InputError before any shape is read."""

import pytest

import shapekin
from shapekin.pipeline.stages import subject_store


@pytest.fixture
def forbid_reading(monkeypatch):
    monkeypatch.setattr(subject_store, "prepare_subject", lambda *_: pytest.fail("read a shape"))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"align": "rigd"}, "did you mean rigid"),
        ({"align": 3}, "cannot align by 3"),
        ({"seed": -1}, "seed must be"),
        ({"points": "64"}, "points must be"),
        ({"points": {"head": 64}}, "but the parts are"),
        ({"method": ["em", "particles"]}, "NAME,NAME"),
        ({"options": "weight=1"}, "options must map"),
        ({"options": {"wieght": 1}}, "did you mean weight"),
        ({"options": {"weight": -1}}, r"^particles\.weight must be[^\n]*$"),
        ({"options": {"em.iterations": -1}}, r"^em\.iterations must be[^\n]*$"),
        ({"threads": 1.5}, "threads must be"),
        ({"threads": "2"}, "threads must be"),
    ],
)
@pytest.mark.parametrize("function", ["build", "benchmark"])
def test_invalid_argument_is_rejected(function, keywords, message, bone_directory, forbid_reading):
    if function == "benchmark" and "method" in keywords:
        keywords = {"methods": [keywords["method"]]}
    with pytest.raises(shapekin.InputError, match=message):
        getattr(shapekin, function)(bone_directory, **keywords)


@pytest.mark.parametrize("keyword", ["max_time", "checkpoint_every"])
@pytest.mark.parametrize("seconds", ["5", -1, float("nan")])
def test_invalid_duration_is_rejected(keyword, seconds, build_bones, out, forbid_reading):
    with pytest.raises(shapekin.InputError, match="0 seconds or more"):
        build_bones(out=out, **{keyword: seconds})


def test_tilde_in_output_path_is_expanded(build_bones, bone_directory, tmp_path, monkeypatch):
    (home_directory := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home_directory))
    monkeypatch.chdir(tmp_path)
    fitted = shapekin.fit(build_bones(out="~/m.h5"), bone_directory / "bone_0.ply", out="~/f.h5")
    shapekin.merge(fitted, "~/all.h5")
    assert sorted(path.name for path in home_directory.iterdir()) == ["all.h5", "f.h5", "m.h5"]

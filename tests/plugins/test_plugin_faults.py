"""Plugin loading and errors. Each plugin is installed as a module with entry-point metadata."""

import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
from click.testing import CliRunner

import shapekin
from shapekin import api
from shapekin.cli import app
from shapekin.errors import InputError, PluginError
from shapekin.geometry.synthetic import bones
from shapekin.io.shapes.readers import set_extra_readers
from shapekin.plugins.registry import Registry

METHOD_SOURCE = '''
import numpy as np
from shapekin import api

class Minimal(api.Method):
    """Projects the template."""
    name = {name!r}
    def start(self, points):
        return api.State()
    def step(self, state):
        return api.Progress(1, 0)
    def result(self, state):
        template = api.Template(self.problem, 32)
        return api.Correspondence(template.land(template.moves(None)))

@api.hookimpl
def shapekin_methods():
    return [Minimal]
'''

IO_PLUGIN_SOURCE = """
import numpy as np
from shapekin import api

def read_npz(path):
    with np.load(path) as arrays:
        return arrays["vertices"], arrays["faces"]

@api.hookimpl
def shapekin_readers():
    return {".npz": read_npz, ".ply": read_npz, ".unlisted": read_npz}

@api.hookimpl
def shapekin_exporters():
    return {
        "ids": lambda model: {"ids.txt": lambda path: path.write_text(" ".join(model.ids))},
        "escaping": lambda model: {"../ids.txt": lambda path: path.write_text("")},
        "csv": lambda model: {},
    }
"""

SHAPES = bones(4, vertices=300)


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    modules = []
    monkeypatch.setattr("shapekin.plugins.registry._registered", {})

    def install_plugin(package, source, *entries):
        (dist_info := tmp_path / package / f"{package}-2.0.dist-info").mkdir(parents=True)
        (dist_info / "METADATA").write_text(f"Name: {package}\nVersion: 2.0\n")
        lines = [f"{entry} = {package}_module" for entry in entries or [package]]
        (dist_info / "entry_points.txt").write_text("\n".join(["[shapekin]", *lines]))
        (dist_info.parent / f"{package}_module.py").write_text(source)
        monkeypatch.syspath_prepend(dist_info.parent)
        modules.append(f"{package}_module")

    yield install_plugin
    set_extra_readers({})
    for module in modules:
        sys.modules.pop(module, None)


def run_methods_command(*arguments):
    result = CliRunner().invoke(app, ["methods", *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def build_model(method, shapes=SHAPES):
    return shapekin.build(shapes, method=method, points=32, threads=1)


BAD_SOURCE = METHOD_SOURCE.format(name="bad")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_library", "ModuleNotFoundError.*no_such_library"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "no function marked"),
        (BAD_SOURCE + "SHAPEKIN_API = 2", "requires SHAPEKIN_API=2, but API_VERSION is 1"),
        (
            BAD_SOURCE.replace("shapekin_methods", "shapekin_method"),
            "unknown hook 'shapekin_method'",
        ),
        (BAD_SOURCE.replace("[Minimal]", "1 / 0"), "ZeroDivisionError"),
        (BAD_SOURCE.replace("[Minimal]", "[int]"), "not a subclass of Method"),
        (BAD_SOURCE.replace("[Minimal]", "[Minimal, Minimal]"), "same name"),
        (BAD_SOURCE.replace("def step", "def stop"), "bad does not implement step"),
        (METHOD_SOURCE.format(name="a,b"), "must be letters"),
    ],
)
def test_broken_plugin_is_named_and_others_still_work(install_plugin, source, cause):
    install_plugin("bad", source)
    install_plugin("good", METHOD_SOURCE.format(name="good"))
    with pytest.raises(PluginError, match=rf"the plugin bad \(bad 2.0\) cannot be loaded.*{cause}"):
        build_model("bad")
    listing = run_methods_command()
    assert "good        Projects the template." in listing.stdout
    assert "particles" in listing.stdout
    assert "the plugin bad" in listing.stderr
    assert build_model("good").method == "good"


def test_unknown_method_error_has_suggestion_and_load_errors(install_plugin):
    install_plugin("bad", "import no_such_library")
    with pytest.raises(InputError, match=r"did you mean particles\?\nthe plugin bad"):
        build_model("particle")


@pytest.mark.parametrize("entry", ["particles", "other"])
@pytest.mark.parametrize(
    "source", [METHOD_SOURCE.format(name="particles"), "1 / 0"], ids=["ok", "broken"]
)
def test_built_in_method_takes_precedence(install_plugin, entry, source):
    install_plugin("conflicting", source, entry)
    assert Registry().load_methods()["particles"].__module__.startswith("shapekin.")
    assert "(conflicting 2.0)" in run_methods_command().stderr


def test_name_conflict_at_equal_precedence_is_an_error(install_plugin):
    for package in ("first", "second"):
        install_plugin(package, METHOD_SOURCE.format(name="same"))
    with pytest.raises(PluginError, match=r"plugin first .* and the plugin second .* method same"):
        build_model("same")
    assert "same" not in run_methods_command().stdout
    assert "each provide a method same" in run_methods_command().stderr

    install_plugin("same", METHOD_SOURCE.format(name="same"))
    assert Registry().get_method("same").__module__ == "same_module"
    assert run_methods_command().stderr.count("is ignored: the plugin same") == 2


def test_default_build_loads_no_other_plugin(install_plugin, tmp_path):
    install_plugin("unused", "open('loaded', 'w')", "unused", ".unused")
    script = f"""
import os, sys, shapekin
from shapekin.geometry.synthetic import bones
sys.path.append({str(tmp_path / "unused")!r})
shapekin.export(shapekin.build(bones(3, vertices=300), points=32, threads=1), "points")
assert not {{"shapekin.methods.em", "shapekin.api"}} & sys.modules.keys()
assert not os.path.exists("loaded")
shapekin.plugins.registry.Registry().load_methods()
assert os.path.exists("loaded")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_plugin_readers_and_exporters_are_used_and_validated(install_plugin, tmp_path):
    install_plugin("files", IO_PLUGIN_SOURCE, ".npz")
    (input_directory := tmp_path / "shapes").mkdir()
    for index, shape in enumerate(SHAPES):
        np.savez(input_directory / f"s{index}.npz", vertices=shape.vertices, faces=shape.faces)
    model = build_model("particles", input_directory)
    np.testing.assert_array_equal(model.local_points, build_model("particles").local_points)
    assert shapekin.fit(model, input_directory / "s1.npz").ids == ("s1",)

    assert shapekin.export(model, tmp_path / "out", "ids")[0].read_text() == "s0 s1 s2 s3"
    assert len(shapekin.export(model, tmp_path / "out", "csv")) == 2
    for format, message in (
        ("ids", "exists"),
        ("escaping", "file name"),
        ("idz", "did you mean ids"),
    ):
        with pytest.raises(InputError, match=message):
            shapekin.export(model, tmp_path / "out", format)

    listing = run_methods_command()
    assert "Plugins read: .npz\nPlugins export: escaping, ids\n" in listing.stdout
    assert "the reader .ply of the plugin .npz (files 2.0) is ignored" in listing.stderr
    assert "the format csv of" in listing.stderr
    assert "needs an entry point named .unlisted" in listing.stderr

    np.savez(input_directory / "s2.npz", vertices=shape.vertices, faces=shape.faces + 1)
    with pytest.raises(InputError, match=r"s2\.npz"):
        build_model("particles", input_directory)


def test_reader_load_error_names_file_and_plugin(install_plugin, tmp_path):
    install_plugin("files", "import no_such_library", ".npz")
    for name in "ab":
        (tmp_path / f"{name}.npz").write_text(name)
    with pytest.raises(
        InputError, match=r"a\.npz: the plugin \.npz \(files 2.0\) cannot be loaded"
    ):
        build_model("particles", tmp_path)


def make_method_class(name, **attributes):
    exec(METHOD_SOURCE.format(name=name), namespace := {"__name__": __name__})
    return type("Changed", (namespace["Minimal"],), attributes)


def test_register_adds_and_replaces_method(install_plugin):
    assert shapekin.register(first := make_method_class("custom")) is first
    assert build_model("custom").method == "custom"
    second = shapekin.register(make_method_class("custom"))
    assert Registry().get_method("custom") is Registry().load_methods()["custom"] is second
    with pytest.raises(InputError, match="did you mean custom"):
        build_model("cutsom")
    with pytest.raises(PluginError, match="cannot register particles"):
        shapekin.register(make_method_class("particles"))


def test_options_are_listed_and_checked(install_plugin):
    @dataclass(frozen=True)
    class Options:
        width: float = api.option(1.5, "The width.", least=0)

        def __post_init__(self):
            if self.width == 2:
                raise ValueError("not two")

    shapekin.register(make_method_class("custom", options_type=Options))
    assert "width=1.5                     The width." in run_methods_command("custom").stdout
    for settings, message in (
        ({"widht": 1}, "did you mean width"),
        ({"width": "-1"}, "must be from 0"),
        ({"width": "wide"}, "must be a number"),
        ({"width": 2}, "custom: not two"),
    ):
        with pytest.raises(InputError, match=message):
            shapekin.build(SHAPES, method="custom", options=settings)


def test_register_rejects_invalid_options_type(install_plugin):
    @dataclass
    class NoDefault:
        width: float = field()

    @dataclass
    class UnsupportedType:
        width: float | None = None

    for options_type, message in (
        (dict, "dataclass"),
        (NoDefault, "no default"),
        (UnsupportedType, "must be a bool"),
    ):
        with pytest.raises(PluginError, match=message):
            shapekin.register(make_method_class("custom", options_type=options_type))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"step": lambda *_: api.Progress(0.5, np.nan)}, "objective is NaN"),
        ({"result": lambda *_: api.Correspondence(np.ones((4, 31, 3)))}, r"\(4, 31, 3\)"),
    ],
)
def test_invalid_return_value_names_method_and_step(install_plugin, overrides, message):
    shapekin.register(make_method_class("custom", **overrides))
    with pytest.raises(PluginError, match=f"the method custom failed at step 1: .*{message}"):
        build_model("custom")

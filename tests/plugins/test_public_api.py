"""The imports of the built-in methods and the plugins, and the API that they use."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import pytest
from locations import PROJECT_DIRECTORY

import shapekin
from shapekin import api, methods
from shapekin.geometry.synthetic import bones

ROOT = PROJECT_DIRECTORY
PLUGIN_MANUAL = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
NUMERICAL_MODULES = tuple(
    f"shapekin.{name}"
    for name in ("geometry", "kernels", "registration", "model.quantization", "parallel.sum_tree")
)
"""Built-in methods may import any name from these, in addition to the API."""


def collect_imports(directory):
    """Return the (module, name) pairs that the files in `directory` import from shapekin.

    The name is empty for `import module`.
    """
    pairs = set()
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                pairs |= {(node.module, alias.name) for alias in node.names}
            elif isinstance(node, ast.Import):
                pairs |= {(alias.name, "") for alias in node.names}
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "api":
                pairs.add(("shapekin.api", node.attr))
    return {pair for pair in pairs if pair[0].partition(".")[0] == "shapekin"}


def is_in_api(module, name):
    if module is api.lanes:
        return name in module.__all__
    return name in api.__all__ and getattr(api, name) is getattr(module, name)


def list_non_api_imports(pairs):
    return sorted(
        f"{module}.{name}"
        for module, name in pairs - {("shapekin", "api")}
        if not is_in_api(import_module(module), name)
    )


@pytest.mark.parametrize(
    "method", [module_info.name for module_info in iter_modules(methods.__path__)]
)
def test_built_in_methods_import_only_api_and_numerical_packages(method):
    imports = collect_imports(ROOT / "src/shapekin/methods" / method)
    external_imports = {
        pair for pair in imports if not pair[0].startswith(f"shapekin.methods.{method}")
    }
    assert external_imports
    restricted_imports = {
        (module, name)
        for module, name in external_imports
        if not module.startswith(NUMERICAL_MODULES)
    }
    assert list_non_api_imports(restricted_imports) == []


@pytest.mark.parametrize("plugin", ["cpd", "gpmm", "transport"])
def test_plugins_import_only_api(plugin):
    imports = collect_imports(ROOT / "plugins" / plugin / "src") - {("shapekin", "api")}
    assert {module for module, _ in imports} == {"shapekin.api"}
    assert list_non_api_imports(imports) == []


def test_api_reference_is_complete_and_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/generate_api.py", tmp_path / "api.md"], check=True)
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert reference == (tmp_path / "api.md").read_text("utf-8"), "run `make docs`"
    assert re.findall(r"^### `(\w+)`", reference, re.MULTILINE) == api.__all__
    assert {name for name in vars(api) if not name.startswith("_")} == set(api.__all__)


def test_manual_examples_run(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", PLUGIN_MANUAL, re.DOTALL)
    assert blocks[1] == (ROOT / "plugins/gpmm/src/shapekin_gpmm/__init__.py").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shapekin.plugins.registry._registered", {})
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, "<docs/plugins.md>", "exec", dont_inherit=True), namespace)

    shapekin.register(namespace["Nearest"])
    assert shapekin.build(namespace["shapes"], method="nearest", points=64).dense_parts
    assert namespace["model"].method == "mine"
    assert list(namespace["table"].figures) == ["mine", "particles"]
    kit = namespace["TestGPMM"]()
    tests = [name for name in dir(kit) if name.startswith("test_")]
    assert len(tests) == 7
    for name in tests:
        getattr(kit, name)()
    for name, write in namespace["shapekin_exporters"]()["npz"](namespace["model"]).items():
        write(tmp_path / name)
        arrays = namespace["shapekin_readers"]()[".npz"](tmp_path / name)
        np.testing.assert_array_equal(arrays[0], namespace["model"].surface().vertices)


@api.kernel
def _project_and_walk(vertices, faces, tree, twins, points, displacements, cells, weights):
    api.closest(vertices, faces, tree, points, cells, weights)
    api.walk(vertices, faces, twins, displacements, cells, weights)
    return api.falloff(np.float32(1))


def test_plugin_kernel_can_call_api_kernels():
    corners = np.array([[0.0, 0, 0], [9, 0, 0], [9, 9, 0], [0, 9, 0]])
    square = api.Surface(corners, np.array([[0, 1, 2], [0, 2, 3]]))
    spots = api.Spots(np.zeros(1, np.int32), np.zeros((1, 3)))
    point, displacement = np.array([[5.0, 1, 3]]), np.float32([[-3], [6], [0]])
    arrays = square.vertices, square.faces, square.tree, square.twins
    assert _project_and_walk(*arrays, point, displacement, *spots) == pytest.approx(
        np.exp(-1), abs=1e-4
    )
    np.testing.assert_allclose(square.at(spots), [[2, 7, 0]], atol=1e-4)


class PassThrough(api.Method):
    """Returns the previous method's points, after interpolation through a Template."""

    name, accepts = "pass-through", frozenset({"surface", "cloud"})

    def start(self, points):
        self.template = api.Template(self.problem)
        return api.State({"displacements": self.template.moves(points)})

    def step(self, state):
        return api.Progress(1, 0)

    def result(self, state):
        return api.Correspondence(self.template.land(state.subjects["displacements"]))


def test_template_preserves_previous_correspondence(monkeypatch):
    monkeypatch.setattr("shapekin.plugins.registry._registered", {"pass-through": PassThrough})
    bone = bones(1, vertices=1500)[0]
    shapes = [bone.transformed(np.diag([length, 1, 1, 1])) for length in (0.7, 1, 1.3)]

    def measure_correspondence_error(method):
        points = shapekin.build(shapes, method=method, points=128).local_points
        return (points / np.array([[[0.7, 1, 1]], [[1, 1, 1]], [[1.3, 1, 1]]])).std(axis=0).mean()

    assert measure_correspondence_error("particles,pass-through") < min(
        1.3 * measure_correspondence_error("particles"),
        0.8 * measure_correspondence_error("pass-through"),
    )


@pytest.mark.parametrize("copy_count", [1, 12])
def test_template_yields_distinct_points_on_sparse_cloud(monkeypatch, copy_count):
    monkeypatch.setattr("shapekin.plugins.registry._registered", {"pass-through": PassThrough})
    clouds = [shape.vertices.repeat(copy_count, 0) for shape in bones(3, vertices=200)]
    model = shapekin.build(clouds, method="pass-through", points=1000)
    assert len(np.unique(model.mean.round(4), axis=0)) == 1000

"""Discovery of installed plugins without importing them, and loading with error isolation."""

import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal

import pluggy

from shapekin.errors import PluginError
from shapekin.plugins import hooks
from shapekin.plugins.options import check_options_type
from shapekin.plugins.protocol import Method

Role = Literal["method", "reader", "format"]
Extensions = dict[Role, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Plugin:
    """A plugin module, and the names of the entry points that refer to it."""

    entry: EntryPoint
    names: tuple[str, ...]

    @property
    def is_built_in(self) -> bool:
        return self.entry.value.startswith("shapekin.")

    def __str__(self) -> str:
        package = self.entry.dist
        origin = f"{package.name} {package.version}" if package else self.entry.value
        return f"the plugin {self.names[0]} ({origin})"

    def load(self) -> Extensions:
        """Import the module and call its hooks. Any failure raises PluginError with its name."""
        try:
            return _collect_extensions(self.entry.load())
        except (Exception, SystemExit) as error:
            prefix = "" if isinstance(error, PluginError) else f"{type(error).__name__}: "
            raise PluginError(f"{self} cannot be loaded: {prefix}{error}") from error


def list_installed_plugins() -> tuple[Plugin, ...]:
    """Return all installed plugins, the built-in ones first."""
    modification_times = []
    for directory in sys.path:
        with suppress(OSError):
            modification_times.append((directory, Path(directory).stat().st_mtime_ns))
    return _scan_entry_points(tuple(modification_times))


@lru_cache(maxsize=1)
def _scan_entry_points(_modification_times: object) -> tuple[Plugin, ...]:
    """Read the metadata of all packages, which is slow and therefore cached.

    `_modification_times` is only the cache key: an installation changes its directory's mtime.
    """
    entries_by_module: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group="shapekin"):
        entries_by_module.setdefault(entry.value, []).append(entry)
    plugins = [
        Plugin(entries[0], tuple(entry.name for entry in entries))
        for entries in entries_by_module.values()
    ]
    return tuple(sorted(plugins, key=lambda plugin: (not plugin.is_built_in, plugin.names)))


def check_method(method: Any) -> None:
    """Raise PluginError unless `method` is a concrete Method with a valid name and options."""
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise PluginError(f"{method!r} is not a subclass of Method")
    name = getattr(method, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise PluginError(f"{method.__name__}.name must be letters, digits, _ and -, got {name!r}")
    if inspect.isabstract(method):
        raise PluginError(
            f"{name} does not implement {', '.join(sorted(method.__abstractmethods__))}"
        )
    check_options_type(method.options_type, name)


def _collect_extensions(module: Any) -> Extensions:
    if (required_version := getattr(module, "SHAPEKIN_API", 1)) != hooks.API_VERSION:
        raise PluginError(
            f"it requires SHAPEKIN_API={required_version!r}, but API_VERSION is {hooks.API_VERSION}"
        )
    manager = pluggy.PluginManager("shapekin")
    manager.add_hookspecs(hooks)
    manager.register(module, "plugin")
    manager.check_pending()
    if not manager.get_hookcallers(module):
        raise PluginError("it has no function marked with @hookimpl")
    methods = [method for hook_result in manager.hook.shapekin_methods() for method in hook_result]
    for method in methods:
        check_method(method)
    if len({method.name for method in methods}) < len(methods):
        raise PluginError("two of its methods have the same name")
    return {
        "method": {method.name: method for method in methods},
        "reader": _merge_hook_results(manager.hook.shapekin_readers()),
        "format": _merge_hook_results(manager.hook.shapekin_exporters()),
    }


def _merge_hook_results(results: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    functions = {name: function for result in results for name, function in result.items()}
    for name, function in functions.items():
        if not isinstance(name, str) or not callable(function):
            raise PluginError(f"a hook must map names to functions, got {name!r}: {function!r}")
    return functions

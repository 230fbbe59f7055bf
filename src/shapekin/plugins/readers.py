"""Registration of plugins' readers with `io`. A plugin loads when its suffix is first read."""

import threading
from functools import partial
from pathlib import Path

from shapekin.errors import ShapekinError
from shapekin.geometry.surface import Surface
from shapekin.geometry.volume import Volume
from shapekin.io.shapes.readers import set_extra_readers
from shapekin.io.sources.in_memory import as_shape
from shapekin.plugins.registry import Registry


def install_plugin_readers() -> None:
    """Register the installed plugins' suffixes. Call this before searching for shape files."""
    registry, load_lock = Registry(), threading.Lock()

    def read_with_plugin(suffix: str, path: Path) -> Surface | Volume:
        try:
            with load_lock:
                reader = registry.get_extension("reader", suffix)
        except ShapekinError as error:
            raise ValueError(str(error)) from error
        return as_shape(reader(path))

    suffixes = [name for plugin in registry.plugins for name in plugin.names if name[0] == "."]
    set_extra_readers({suffix.lower(): partial(read_with_plugin, suffix) for suffix in suffixes})

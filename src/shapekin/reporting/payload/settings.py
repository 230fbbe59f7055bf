"""The options and versions with which a model and its report were made, as text."""

from importlib.metadata import version
from typing import Any

from shapekin.model.shape_model import ShapeModel


def tabulate_settings(model: ShapeModel) -> dict[str, list[tuple[str, str]]]:
    """Return the rows of each table, by its title."""
    config: dict[str, Any] = dict(model.provenance.get("recipe", {}))
    options = config.pop("options", {})
    preparation = dict(model.provenance.get("preparation", {}))
    if preparation.get("typical") not in model.ids:  # a training subject of a fitted file
        preparation.pop("typical", None)
    tables = {
        "Build": {"methods": model.method, **config, **preparation},
        **{f"Options of {method}": settings for method, settings in options.items()},
        "Versions": model.provenance.get("versions", {}),
        "This report": {"align": model.align, "shapekin": version("shapekin")},
    }
    return {
        title: [(key, _format_value(value)) for key, value in settings.items()]
        for title, settings in tables.items()
        if settings
    }


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return (
            ", ".join(f"{k}: {_format_value(v)}" for k, v in value.items() if v is not None)
            or "none"
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value)) or "none"
    return "none" if value is None or value == "" else str(value)

"""The settings and inputs of a run, and their differences from an earlier run's."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shapekin import __version__
from shapekin.model.provenance import MirrorMode
from shapekin.model.shape_model import ShapeModel
from shapekin.pipeline.config.build_config import BuildConfig, choose_default_method
from shapekin.run.work_directory import compute_digest

_MAX_NAMED = 5


@dataclass(frozen=True)
class RunManifest:
    """All fields are JSON values. `inputs` has each subject's fingerprint, by id."""

    command: str
    recipe: Mapping[str, Any]
    """The stored form of the settings. Work directories and model files fix this key."""
    inputs: Mapping[str, str]
    versions: Mapping[str, str] = field(default_factory=dict)
    default_method: str = ""
    """Of a build: the method for these shapes, so that a rerun knows it without reading them."""

    @classmethod
    def for_build(cls, config: BuildConfig, inputs: Mapping[str, str], default: str) -> RunManifest:
        return cls("build", config.record(), inputs, config.get_versions(), default)

    @classmethod
    def for_fit(
        cls,
        model: ShapeModel,
        inputs: Mapping[str, str],
        partial: bool = False,
        shard: str = "1/1",
        mirror: MirrorMode = "auto",
        adjust: Sequence[str] = (),
    ) -> RunManifest:
        config = {
            "model": _compute_model_digest(model),
            "partial": partial,
            "shard": shard,
            "mirror": mirror,
            "adjust": list(adjust),
        }
        return cls("fit", config, inputs, {"shapekin": __version__})

    @classmethod
    def from_model(cls, model: ShapeModel) -> RunManifest:
        """Return the manifest of the run that made `model`."""
        record = model.provenance
        if "fit" in record:
            return cls("fit", record["fit"]["asked"], record["inputs"])
        default = choose_default_method(record.get("preparation", {}).get("kinds", ()))
        return cls("build", record.get("recipe", {}), record.get("inputs", {}), {}, default)

    def list_differences(self, earlier: RunManifest) -> list[str]:
        """Describe each change from `earlier` in the command, the subjects or the settings."""
        if earlier.command != self.command:
            return [f"it was made by `{earlier.command}`"]
        previous = earlier._flatten_settings()
        return _list_subject_changes(earlier.inputs, self.inputs) + [
            f"{key} was {previous[key]}, and is now {value}"
            for key, value in self._flatten_settings().items()
            if previous.get(key, value) != value
        ]

    def list_version_changes(self, earlier: RunManifest) -> list[str]:
        """Describe each change from `earlier` in the versions of the code."""
        return [
            f"it was started by version {version} of {name}, and this is version {current}"
            for name, version in earlier.versions.items()
            if (current := self.versions.get(name, version)) != version
        ]

    def is_extension_of(self, earlier: RunManifest) -> bool:
        """Return whether this build differs only in more `iterations` of its last method."""
        key = f"{self.recipe['methods'][-1]}.iterations"
        before, current = earlier._flatten_settings().get(key), self._flatten_settings().get(key)
        is_increased = isinstance(before, int) and isinstance(current, int) and current > before
        return is_increased and len(self.list_differences(earlier)) == 1

    def _flatten_settings(self) -> dict[str, Any]:
        """Return the settings without nesting, under the names that users give."""
        flat = {
            "mirror": "auto",
            "units": "not given",
            "adjust": [],
            **self.recipe,
        }  # these are optional
        if "methods" in flat:
            flat["method"] = ",".join(flat.pop("methods"))
        for method, options in flat.pop("options", {}).items():
            flat |= {f"{method}.{key}": value for key, value in options.items()}
        return flat


def _compute_model_digest(model: ShapeModel) -> str:
    """Return a digest that is equal for a model and for all files that are fitted to it."""
    arrays = (model.mean, model.modes, model.std, model.template_points)
    return compute_digest([zlib.crc32(array.tobytes()) for array in arrays], model.align)[:12]


def _list_subject_changes(before: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    changes = {
        "added": [name for name in current if name not in before],
        "removed": [name for name in before if name not in current],
        "changed": [name for name in current if name in before and before[name] != current[name]],
    }
    lines = [
        f"subjects {verb}: {', '.join(ids[:_MAX_NAMED])}{', ...' if ids[_MAX_NAMED:] else ''}"
        for verb, ids in changes.items()
        if ids
    ]
    if not lines and list(before) != list(current):
        return ["the subjects are in another order"]
    return lines

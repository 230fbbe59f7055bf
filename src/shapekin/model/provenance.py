"""The type of `ShapeModel.provenance`. Its keys are stored in model files, and must not change."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from shapekin.geometry.surface import Kind
from shapekin.geometry.transforms import Alignment
from shapekin.model.source import Side

MirrorMode = Literal["auto", "sides"]
"""Whether a subject without a side may be mirrored by its shape ("auto") or not ("sides")."""


class BuildRecord(TypedDict, total=False):
    """The configuration of a build. `options` has each method's options, by its name."""

    methods: list[str]
    options: dict[str, dict[str, Any]]
    points: int | Mapping[str, int]
    align: Alignment
    seed: int
    mirror: MirrorMode
    """Absent from files of version 0.1, where it is "auto"."""
    units: str
    """Present only if the argument `units` was given."""


class PreparationRecord(TypedDict, total=False):
    """How the training subjects were prepared, which `fit` repeats for new subjects."""

    labels: dict[str, str | None]
    """Each part's label in the label maps; None unless all subjects have the same."""
    cut: list[str]
    """The parts that are cut to a region in every subject."""
    kinds: list[Kind]
    side: Side | None
    """The side that the model shows."""
    typical: str
    """The id of the template's subject."""


class FitSettings(TypedDict):
    """The settings of a fit. `model` is a digest of the model, and `shard` is "I/N"."""

    model: str
    partial: bool
    shard: str
    mirror: NotRequired[MirrorMode]
    adjust: NotRequired[list[str]]


class FitRecord(TypedDict):
    """What `merge` needs to check and order the shards of a fit."""

    asked: FitSettings
    listing: str
    """A digest of the ids in all shards."""
    rows: dict[str, int]
    """By id, the subject's index among those of all shards."""
    subject_count: NotRequired[int]
    missing_shards: NotRequired[list[str]]
    """Present in merged files only."""


class LandmarkRecord(TypedDict):
    """The annotated subjects' consensus on one landmark, on the model's reference shape."""

    position: list[float]
    part: str
    uncertainty: float | None
    """The radius of the 95% prediction region; None unless two subjects share a landmark."""
    tolerance: float | None
    """The distance from `position` beyond which a given landmark is misplaced."""


class Provenance(TypedDict, total=False):
    """How a model was made. All values are JSON values."""

    recipe: BuildRecord
    preparation: PreparationRecord
    versions: dict[str, str]
    inputs: Mapping[str, str]
    """By id, the fingerprint of the subject's inputs."""
    input_signatures: list[str]
    """Digests by which later commands recognise the input files, and refuse to overwrite them."""
    skipped: dict[str, str]
    """By id, the error message of each subject that was skipped."""
    excluded: list[str]
    """The ids that the argument `exclude` removed from the build."""
    fixed: list[str]
    """The ids of a project's fixed subjects."""
    shapeworks: Mapping[str, Any]
    """The settings of the ShapeWorks project, for export."""
    fit: FitRecord
    """Present in fitted files only."""
    landmarks: dict[str, LandmarkRecord]
    """In a fitted file or a posterior, the landmarks of its model."""
    tolerated_gap: float
    """In a fitted file, the `gap` that is still normal for its model's subjects."""
    posterior: dict[str, str]
    """Present in posteriors only. Its `evidence` says what was given."""

"""The cohort's landmarks and scalar fields, and the attributes that are computed from them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.errors import InputError
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Spots
from shapekin.methods.particles.geodesics import compute_geodesic_distances, smooth_field
from shapekin.methods.particles.options import Options
from shapekin.methods.particles.state import SharedState
from shapekin.model.cohort import Cohort, Subject
from shapekin.parallel.team import Team

_FIELD_SCALE = 1.0
"""The length that is equivalent to one standard deviation of a field, in shape sizes."""
_SMOOTHING_SIGMA = 0.05
"""In shape sizes. Noise in an unsmoothed field would trap particles in local minima."""
_SAMPLE_COUNT = 2000


@dataclass(frozen=True, eq=False)
class AttributeSchema:
    """The cohort's `landmark_names`, and the index of each one's part in `landmark_parts` (L,).

    `field_means` and `field_stds` (fields, parts) standardise the fields. The standard deviation
    is 0 on a part where the field is absent or constant.
    """

    landmark_names: tuple[str, ...] = ()
    landmark_parts: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    field_means: Floats = field(default_factory=lambda: np.empty((0, 0)))
    field_stds: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def from_cohort(cls, cohort: Cohort, team: Team, options: Options) -> Self:
        """Return the schema of `cohort`.

        A subject that lacks a landmark or a field is rejected later, by `get_landmarks` or
        `compute_scalars`.
        """
        parts_by_landmark = _gather_landmark_parts(cohort, team) if options.reads_landmarks else {}
        landmark_parts = np.array(list(parts_by_landmark.values()), np.intp)
        if not (field_names := list(options.parse_field_weights())):
            return cls(tuple(parts_by_landmark), landmark_parts)
        means, stds = _compute_field_statistics(cohort, team, field_names)
        return cls(tuple(parts_by_landmark), landmark_parts, means, stds)

    @classmethod
    def from_model(cls, arrays: SharedState) -> Self:
        schema = cls()
        if arrays.has_field(SharedState.landmark_names):
            names = tuple(name.decode() for name in arrays.landmark_names)
            schema = cls(names, arrays.landmark_parts)
        if arrays.has_field(SharedState.field_stds):
            schema = replace(schema, field_means=arrays.field_means, field_stds=arrays.field_stds)
        return schema

    def write_to_model(self, arrays: SharedState) -> None:
        """Add the schema's non-empty arrays to `arrays`."""
        if self.landmark_names:
            arrays.landmark_names = np.array([name.encode() for name in self.landmark_names])
            arrays.landmark_parts = self.landmark_parts
        if self.field_stds.size:
            arrays.field_means, arrays.field_stds = self.field_means, self.field_stds

    def count_scalars(self, options: Options) -> int:
        """Return the number of scalar attributes: the fields, then the landmark distances."""
        return len(self.field_stds) + (len(self.landmark_names) if options.landmark_distance else 0)

    def get_landmarks(self, subject: Subject) -> Floats:
        """Return the landmarks (L, 3) of `subject`, in the order of `landmark_names`."""
        if missing := [name for name in self.landmark_names if name not in subject.landmarks]:
            raise InputError(f"subject {subject.id}: has no landmark {missing[0]!r}")
        return np.array([subject.landmarks[name] for name in self.landmark_names]).reshape(-1, 3)

    def project_landmarks(self, subject: Subject) -> Spots:
        """Return each landmark's projection onto its part, with cell indices local to that part."""
        landmarks, parts = self.get_landmarks(subject), list(subject.parts.values())
        spots = Spots(np.zeros(len(landmarks), np.int32), np.zeros(landmarks.shape))
        for index, name in enumerate(self.landmark_names):
            part = parts[self.landmark_parts[index]]
            spot = part.closest(landmarks[index, None])
            distance = np.linalg.norm(part.at(spot) - landmarks[index])
            if not distance <= subject.size:
                raise InputError(
                    f"subject {subject.id}: landmark {name!r} is {distance:.3g} from the shape, "
                    f"expected at most the shape's size of {subject.size:.3g}; "
                    "is it in another frame?"
                )
            spots.cells[index], spots.weights[index] = spot.cells[0], spot.weights[0]
        return spots

    def compute_scalars(self, subject: Subject, landmark_spots: Spots, options: Options) -> Floats:
        """Return the weighted, dimensionless scalar attributes (V, C) at all parts' vertices.

        `landmark_spots` is the result of `project_landmarks`.
        """
        blocks = []
        for part_index, (part_name, part) in enumerate(subject.parts.items()):
            block = np.zeros((len(part.vertices), self.count_scalars(options)), np.float32)
            for column, (name, weight) in enumerate(options.parse_field_weights().items()):
                if name in part.fields and not np.isfinite(part.fields[name]).all():
                    raise InputError(
                        f"subject {subject.id}: field {name!r} contains NaN or infinity, "
                        "expected finite values"
                    )
                if std := self.field_stds[column, part_index]:
                    if name not in part.fields:
                        raise _make_missing_field_error(subject, name, part_name)
                    centred = part.fields[name] - self.field_means[column, part_index]
                    smoothed = smooth_field(part, centred, _SMOOTHING_SIGMA * subject.size)
                    block[:, column] = weight * _FIELD_SCALE / std * smoothed
            indices = np.flatnonzero(self.landmark_parts == part_index)
            if options.landmark_distance and len(indices):
                gain = options.landmark_distance / len(indices) ** 0.5 / subject.size
                sources = Spots(landmark_spots.cells[indices], landmark_spots.weights[indices])
                distances = compute_geodesic_distances(part, sources)
                block[:, len(self.field_stds) + indices] = gain * distances.T
            blocks.append(block)
        return np.concatenate(blocks)


def _gather_landmark_parts(cohort: Cohort, team: Team) -> dict[str, int]:
    """Return the part index of each landmark name in the cohort.

    The typical subject decides, or else the first subject that has the landmark.
    """
    local_assignments = team.map(lambda row: _find_landmark_parts(cohort.subjects[row]))
    parts_by_landmark = _find_landmark_parts(cohort.typical)
    for assignments in team.gather(local_assignments):
        for name, part_index in assignments.items():
            parts_by_landmark.setdefault(name, part_index)
    if not parts_by_landmark:
        raise InputError(
            f"subject {cohort.ids[0]}: has no landmarks, and no other subject has any; "
            "the options landmarks and landmark_distance require them"
        )
    return parts_by_landmark


def _find_landmark_parts(subject: Subject) -> dict[str, int]:
    """Return the index of the part nearest to each landmark of `subject`."""
    if len(subject.parts) == 1 or not subject.landmarks:
        return dict.fromkeys(subject.landmarks, 0)
    landmarks = np.array(list(subject.landmarks.values()))
    distances = [
        np.linalg.norm(part.project(landmarks) - landmarks, axis=1)
        for part in subject.parts.values()
    ]
    return dict(zip(subject.landmarks, np.argmin(distances, axis=0).tolist(), strict=True))


def _compute_field_statistics(
    cohort: Cohort, team: Team, field_names: list[str]
) -> tuple[Floats, Floats]:
    """Return the fields' means and standard deviations (fields, parts) over the cohort."""
    local_moments = team.map(lambda row: _compute_field_moments(cohort.subjects[row], field_names))
    is_present, means, variances = np.moveaxis(np.array(team.gather(local_moments)), -1, 0)
    weights = is_present / is_present.sum(axis=0).clip(1)
    pooled_means = (weights * means).sum(axis=0)
    pooled_stds = np.sqrt((weights * (variances + (means - pooled_means) ** 2)).sum(axis=0))
    pooled_stds[pooled_stds <= 1e-12 * np.abs(pooled_means)] = 0
    for index, name in enumerate(field_names):
        if not is_present[:, index].any():
            raise _make_missing_field_error(cohort.typical, name)
        if not pooled_stds[index].any():
            raise InputError(f"field {name!r} is constant on every part, expected varying values")
    return pooled_means, pooled_stds


def _compute_field_moments(subject: Subject, field_names: list[str]) -> Floats:
    """Return (fields, parts, 3): 1 if the field exists, and its area-weighted mean and variance."""
    moments = np.zeros((len(field_names), len(subject.parts), 3))
    for part_index, part in enumerate(subject.parts.values()):
        spots = scatter(part, _SAMPLE_COUNT)
        for field_index, name in enumerate(field_names):
            if name in part.fields:
                values = part.at(spots, np.nan_to_num(part.fields[name], posinf=0, neginf=0))
                moments[field_index, part_index] = 1, values.mean(), values.var()
    return moments


def _make_missing_field_error(subject: Subject, name: str, part_name: str = "") -> InputError:
    location = f" on part {part_name!r}" if part_name and len(subject.parts) > 1 else ""
    available = sorted({key for part in subject.parts.values() for key in part.fields})
    return InputError(
        f"subject {subject.id}: has no field {name!r}{location} "
        f"(available: {', '.join(available) or 'none'})"
    )

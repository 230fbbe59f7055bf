"""K-means clustering of the subjects by their PCA scores."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from shapekin.analysis.arguments import ModelLike, as_model
from shapekin.analysis.covariates import add_covariates, get_column, parse_column
from shapekin.analysis.frames import realign_model
from shapekin.analysis.suspects import find_suspects
from shapekin.arrays import Array, Floats, Indices, Mask
from shapekin.errors import InputError, check_integer, format_list
from shapekin.model.shape_model import ShapeModel
from shapekin.model.tabular import Columns, TabularResult, format_html_table

_START_COUNT = 20
_MAX_ITERATIONS = 300


@dataclass(frozen=True, eq=False)
class Clustering(TabularResult):
    """Each id's cluster, numbered from 0 in order of first appearance, and the `centres` (k, K).

    `explained` is the between-cluster fraction of the scores' variance. The Rand indices compare
    `labels` with the column `against`, over the subjects that have a value in it.
    """

    labels: dict[str, int]
    centres: Floats
    explained: float
    align: str
    suspects: dict[str, list[str]]
    rand_index: float | None = None
    adjusted_rand_index: float | None = None
    units: str | None = None

    def list_members(self) -> list[list[str]]:
        """Return the ids in each cluster."""
        return [
            [subject_id for subject_id, label in self.labels.items() if label == index]
            for index in range(len(self.centres))
        ]

    def get_columns(self) -> Columns:
        """Return each subject's `cluster`, and whether it is a `suspect`, by id."""
        return {
            "id": list(self.labels),
            "cluster": list(self.labels.values()),
            "suspect": [subject_id in self.suspects for subject_id in self.labels],
        }

    def _repr_html_(self) -> str:
        lines = {
            f"cluster {index} ({len(ids)})": format_list(ids)
            for index, ids in enumerate(self.list_members())
        }
        lines["between clusters"] = f"{self.explained:.0%} of the variance"
        if self.rand_index is not None:
            lines["Rand index"] = f"{self.rand_index:.3f} ({self.adjusted_rand_index:.3f} adjusted)"
        lines |= {"alignment": self.align, "suspects": format_list(list(self.suspects)) or "none"}
        return format_html_table("Clustering", lines)


def cluster(
    model: ModelLike,
    k: int = 2,
    *,
    against: str | Collection[object] | None = None,
    modes: int | None = None,
    align: str | None = None,
    seed: int = 0,
) -> Clustering:
    """Split the subjects into `k` clusters by their scores on the first `modes` modes, or on all.

    `against` is a covariate's name, or a value for each subject, in order or by id.
    """
    check_integer("k", k, 1)
    check_integer("seed", seed, 0)
    if modes is not None:
        check_integer("modes", modes, 1)
    model = as_model(model)
    suspects = find_suspects(model)
    model = realign_model(model, align)
    scores = model.scores[:, :modes]
    distinct_count = len(np.unique(scores, axis=0)) if scores.size else 1
    if k > distinct_count:
        raise InputError(
            f"k must be from 1 to {distinct_count}, the number of distinct shapes, not {k}"
        )
    has_value, groups = (None, None) if against is None else _parse_reference_groups(model, against)
    rng = np.random.default_rng(seed)
    labellings = [_run_k_means(scores, k, rng) for _ in range(_START_COUNT)]
    labels = _renumber_labels(
        min(labellings, key=lambda labelling: _compute_inertia(scores, labelling))
    )
    total_inertia = _compute_inertia(scores, np.zeros_like(labels))
    explained = 1 - _compute_inertia(scores, labels) / total_inertia if total_inertia else 0.0
    labels_by_id = dict(zip(model.ids, labels.tolist(), strict=True))
    centres = _compute_centres(scores, labels)
    rand_indices = () if groups is None else compute_rand_indices(labels[has_value], groups)
    result = Clustering(labels_by_id, centres, explained, model.align, suspects, *rand_indices)
    return replace(result, units=model.units)


def compute_rand_indices(first: Array, second: Array) -> tuple[float, float]:
    """Return the Rand index and the adjusted Rand index of two labellings (n,).

    Importing scikit-learn for these would take longer than the whole clustering.
    """
    a, b = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))

    def count_same_label_pairs(labels: Indices) -> float:
        counts = np.unique(labels, return_counts=True)[1]
        return float((counts * (counts - 1)).sum() / 2)

    pairs_in_a, pairs_in_b = count_same_label_pairs(a), count_same_label_pairs(b)
    pairs_in_both = count_same_label_pairs(a * len(b) + b)
    pair_count = len(a) * (len(a) - 1) / 2
    expected, maximum = pairs_in_a * pairs_in_b / pair_count, (pairs_in_a + pairs_in_b) / 2
    adjusted = (pairs_in_both - expected) / (maximum - expected) if maximum > expected else 1.0
    return 1 - (pairs_in_a + pairs_in_b - 2 * pairs_in_both) / pair_count, adjusted


def _parse_reference_groups(
    model: ShapeModel, against: str | Collection[object]
) -> tuple[Mask, Array]:
    """Return the mask (N,) of the subjects with a value in `against`, and their group names."""
    if not isinstance(against, str):
        model, against = add_covariates(model, {"`against`": against})[0], "`against`"
    cells = np.array(get_column(model, against))
    has_value = cells != ""
    if has_value.sum() < 2:
        raise InputError(
            f"the Rand index needs a value for at least 2 subjects, got {has_value.sum()}"
        )
    return has_value, parse_column(against, cells[has_value].tolist(), is_categorical=True)


def _run_k_means(scores: Floats, k: int, rng: np.random.Generator) -> Indices:
    """Return labels (N,) from Lloyd's algorithm with k-means++ seeding. No cluster is empty.

    Importing SciPy's or scikit-learn's k-means takes longer than all starts on hundreds of
    subjects.
    """

    def compute_squared_distances(row: int | np.integer) -> Floats:
        return ((scores - scores[row]) ** 2).sum(axis=1)

    labels = np.zeros(len(scores), np.int64)
    min_squared_distances = compute_squared_distances(rng.integers(len(scores)))
    for label in range(1, k):
        probabilities = min_squared_distances / min_squared_distances.sum()
        squared_distances = compute_squared_distances(rng.choice(len(scores), p=probabilities))
        labels[squared_distances < min_squared_distances] = label
        min_squared_distances = np.minimum(squared_distances, min_squared_distances)
    for _ in range(_MAX_ITERATIONS):
        centres = _compute_centres(scores, labels)
        nearest = ((centres**2).sum(axis=1) - 2 * (scores @ centres.T)).argmin(axis=1)
        if (nearest == labels).all() or not np.bincount(nearest, minlength=k).all():
            break
        labels = nearest
    return labels


def _compute_centres(scores: Floats, labels: Indices) -> Floats:
    membership = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float64)
    return membership @ scores / membership.sum(axis=1, keepdims=True)


def _compute_inertia(scores: Floats, labels: Indices) -> float:
    """Return the sum of squared distances from `scores` (N, K) to their cluster centres."""
    return float(((scores - _compute_centres(scores, labels)[labels]) ** 2).sum())


def _renumber_labels(labels: Indices) -> Indices:
    """Return `labels` numbered from 0 in order of first appearance."""
    first_indices = np.unique(labels, return_index=True)[1]
    return np.argsort(np.argsort(first_indices))[labels]

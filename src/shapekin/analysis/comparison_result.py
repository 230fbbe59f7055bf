"""The result of `compare`, and its forms as a mesh, a table and text."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.design import Scheme
from shapekin.analysis.map_legend import describe_positive_effect
from shapekin.analysis.normalized_shapes import compute_mean_normals
from shapekin.analysis.records import to_json_values
from shapekin.analysis.terms import FactorContrast
from shapekin.arrays import Floats, Indices
from shapekin.errors import format_list
from shapekin.geometry.neighbourhoods import OPPOSED
from shapekin.geometry.surface import Surface
from shapekin.model.fields import interpolate_finite
from shapekin.model.shape_model import ShapeModel
from shapekin.model.tabular import Columns, TabularResult, format_html_table

SIGNIFICANCE_LEVEL = 0.05
"""The level at which summaries and maps report a point as significant."""

_SCHEME_DESCRIPTIONS = {
    "rows": "independent subjects",
    "persons": "persons' means",
    "paired": "differences within persons (paired)",
    "mixed": "differences between and within persons",
}
SIZE_FREE_ALIGNMENTS = ("similarity", "affine")


@dataclass(frozen=True, eq=False)
class Contrast:
    """The test of one pair of groups, corrected across all tested pairs."""

    name: str
    """The key of its map in `Comparison.displacement`."""
    groups: tuple[str, ...]
    """Two names. The displacement of the second from the first is tested."""
    p_value: float
    points: Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class ContrastMap:
    """One contrast on a mesh: its `displacement` and pointwise `tests`, each (V,)."""

    p_value: float
    displacement: Floats
    tests: dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(TabularResult):
    """The result of `compare`. docs/analysis.md defines each field."""

    by: str
    adjust: tuple[str, ...]
    person: str | None
    where: Mapping[str, tuple[str, ...]]
    part: str | None
    field: str | None
    align: str
    units: str | None
    coding: Mapping[str, str]
    scheme: Scheme
    permutations: int
    subjects: int
    persons: int
    groups: Mapping[str, int]
    left_out: Mapping[str, str]
    suspects: Mapping[str, list[str]]
    """The reasons for each suspect among the compared subjects."""
    notes: list[str]
    p_value: float
    p_procrustes: float
    p_strongest_point: float
    f: float
    effect_size: float
    """The partial R²: the fraction of the adjusted shape variance that the term explains."""
    effect_size_of: str
    """The variance of which `effect_size` is a fraction."""
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    displacement: Mapping[str, Floats]
    """Each contrast (M,): along the outward normal, or in the unit of `field`."""
    points: Mapping[str, Floats]
    """Each (M,): `f`, `p_uncorrected`, `p_corrected` (maximum statistic) and `p_fdr`."""
    contrasts: list[Contrast]
    """One for each entry of `displacement`, if that has several."""
    contrast_factors: Mapping[str, tuple[FactorContrast, ...]]
    """For each entry of `displacement`, the differences and slopes whose product it is."""
    model: ShapeModel
    """The tested part in the tested alignment. If either is not the input's, it has no modes."""

    def record(self) -> dict[str, Any]:
        """Return all fields except `model` and `contrast_factors` as JSON values."""
        omitted = ("model", "contrast_factors")
        return to_json_values(
            {name: value for name, value in vars(self).items() if name not in omitted}
        )

    def describe_map(self, name: str) -> str:
        """Return the legend of `displacement[name]`, for colours in which red is positive."""
        effect = describe_positive_effect(self.contrast_factors[name], self.field)
        clauses = [f"red: {effect}, in {self.format_map_unit()}"]
        if not self.field:
            included = "size and pose are" if self.align == "none" else "size is"
            is_removed = self.align in SIZE_FREE_ALIGNMENTS
            clauses.append("size is removed" if is_removed else f"{included} included")
        if self.adjust:
            clauses.append(f"adjusted for {', '.join(self.adjust)}")
        return "; ".join(clauses)

    def format_map_unit(self) -> str:
        """Return the unit of `displacement`, such as "mm" or "mm per unit of age"."""
        unit = f"units of {self.field}" if self.field else self.units or "input units"
        factors = next(iter(self.contrast_factors.values()))
        return " per unit of ".join([unit, *(f.name for f in factors if not f.groups)])

    def interpolate_maps(self, model: ShapeModel, mean: Surface) -> dict[str, ContrastMap]:
        """Return each contrast on `mean`, a mesh of the mean of `model` in any alignment."""
        neighbours, weights = compute_vertex_weights(model, mean)
        tests: list[Contrast | Comparison] = [*self.contrasts] or [self]
        return {
            name: ContrastMap(
                test.p_value,
                interpolate_finite(values[neighbours], weights),
                _take_nearest(test.points, neighbours, weights),
            )
            for (name, values), test in zip(self.displacement.items(), tests, strict=True)
        }

    def surface(self) -> Surface:
        """Return the mean surface, with the maps as its fields."""
        mean = self.model.surface()
        fields = {}
        for name, contrast_map in self.interpolate_maps(self.model, mean).items():
            suffix = f" {name}" if self.contrasts else ""
            fields[f"displacement{suffix}"] = contrast_map.displacement
            fields |= {key + suffix: test for key, test in contrast_map.tests.items()}
        if self.contrasts:
            fields |= _take_nearest(self.points, *compute_vertex_weights(self.model, mean))
        return replace(mean, fields=fields)

    def get_columns(self) -> Columns:
        """Return a row for each contrast and point, with the point's position on the mean."""
        parts = self.model.parts
        positions = {
            "point": np.arange(len(self.model.mean)),
            "part": np.repeat(list(parts), list(parts.values())),
            **dict(zip("xyz", self.model.mean.T, strict=True)),
        }
        tests: list[Contrast | Comparison] = [*self.contrasts] or [self]
        tables: list[dict[str, Any]] = [
            {"contrast": [name] * len(values), **positions, "displacement": values, **test.points}
            for (name, values), test in zip(self.displacement.items(), tests, strict=True)
        ]
        return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}

    def summary(self) -> dict[str, str]:
        """Return one line of text for each topic of the result."""
        group_sizes = ", ".join(f"{name} ({count})" for name, count in self.groups.items())
        adjustments = [f"{name} ({self.coding[name]})" for name in self.adjust]
        size_role = "removed" if self.align in SIZE_FREE_ALIGNMENTS else "counts as shape"
        persons = f"; {self.persons} persons by the column {self.person}" if self.person else ""
        units = f" {self.units}" if self.units and not self.field else ""
        scope = [f"the field {self.field}"] if self.field else []
        scope += [f"the part {self.part}"] if self.part else []
        scope += [f"{name} = {' or '.join(values)}" for name, values in self.where.items()]
        lines = {
            "compared": f"{self.by}: {group_sizes or f'a number, on {self.subjects} subjects'}",
            **({"scope": "; ".join(scope)} if scope else {}),
            "adjusted for": ", ".join(adjustments) or "nothing",
            "alignment": f"{self.align} (size {size_role})",
            "resampled": f"{_SCHEME_DESCRIPTIONS[self.scheme]}{persons}; "
            f"{self.permutations:,} sign flips",
            "global test": f"p = {self.p_value:.2g} (whole {'field' if self.field else 'shape'} "
            f"{self.p_procrustes:.2g}, strongest point {self.p_strongest_point:.2g})",
            "effect size": f"{self.effect_size:.1%} of {self.effect_size_of} (F = {self.f:.3g})",
            "points": f"{_count_significant(self.points)} of {len(self.model.mean)} differ at "
            f"{SIGNIFICANCE_LEVEL:.0%} by the maximum statistic, "
            f"{_count_significant(self.points, 'p_fdr')} by false discovery rate",
            "difference" if self.field else "displacement": "; ".join(
                f"{name}: {np.nanmin(values):+.3g} to {np.nanmax(values):+.3g}{units}"
                for name, values in self.displacement.items()
            ),
        }
        if self.contrasts:
            lines["contrasts"] = "; ".join(
                f"{test.name}: p = {test.p_value:.2g}, {_count_significant(test.points)} points"
                for test in self.contrasts
            )
        if self.accuracy_interval:
            low, high = self.accuracy_interval
            lines["accuracy"] = (
                f"{self.accuracy:.0%} cross-validated, balanced (95% interval {low:.0%} to "
                f"{high:.0%}; chance {1 / len(self.groups):.0%})"
            )
        lines["suspects"] = format_list(list(self.suspects)) or "none"
        if self.left_out:
            lines["left out"] = format_list(
                [f"{name} ({reason})" for name, reason in self.left_out.items()]
            )
        if self.notes:
            lines["note"] = "; ".join(self.notes)
        return lines

    def _repr_html_(self) -> str:
        return format_html_table("Comparison", self.summary())

    def __repr__(self) -> str:
        return f"<Comparison by {self.by}: p = {self.p_value:.2g}, R² = {self.effect_size:.3f}>"


def _count_significant(points: Mapping[str, Floats], key: str = "p_corrected") -> int:
    return int((points[key] <= SIGNIFICANCE_LEVEL).sum())


def _take_nearest(
    points: Mapping[str, Floats], neighbours: Indices, weights: Floats
) -> dict[str, Floats]:
    """Return, for each vertex, the values in `points` of its neighbour with the largest weight."""
    nearest = neighbours[np.arange(len(neighbours)), weights.argmax(axis=1)]
    return {name: values[nearest] for name, values in points.items()}


def compute_vertex_weights(model: ShapeModel, mean: Surface) -> tuple[Indices, Floats]:
    """Return the indices and interpolation weights (V, k) of each vertex's nearest model points.

    A point with an opposed normal, on the other side of a thin plate, gets a negligible weight.
    """
    neighbour_count = min(8, len(model.mean))
    query_result = KDTree(np.ascontiguousarray(model.mean)).query(mean.vertices, neighbour_count)
    distances, neighbours = (array.reshape(-1, neighbour_count) for array in query_result)
    distances = distances / np.maximum(distances[:, -1:], np.finfo(float).tiny)
    weights = (1.001 - distances) ** 2 / (distances + 1e-3)
    cosines = np.einsum("vki,vi->vk", compute_mean_normals(model)[neighbours], mean.normals())
    weights[cosines < OPPOSED] *= 1e-12
    return neighbours, weights / weights.sum(axis=1, keepdims=True)

"""The Gaussian distribution of a model's scores, given values of its covariates."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shapekin.analysis.covariates import get_column, is_numeric, parse_column
from shapekin.arrays import Array, Floats
from shapekin.errors import InputError, format_list
from shapekin.model.shape_model import ShapeModel

_MIN_RESIDUAL_DOF = 2


class ScoreDistribution(NamedTuple):
    """Standardised scores are `mean` (K,) plus `factor` (K, K) times a standard normal vector."""

    mean: Floats
    factor: Floats
    notes: list[str]


class CovariateDesign:
    """The design `matrix` (n, P) of a regression on `columns`, for the subjects in `rows` (n,).

    Its first column is the intercept. Subjects that lack one of the columns are omitted.
    """

    def __init__(self, model: ShapeModel, columns: Sequence[str]) -> None:
        cells, names = np.array([get_column(model, c) for c in columns], object), ", ".join(columns)
        is_complete = (cells != "").all(axis=0)
        self.rows, self.notes = np.flatnonzero(is_complete), list[str]()
        if omitted := format_list([model.ids[row] for row in np.flatnonzero(~is_complete)]):
            self.notes.append(f"the regression omits subjects with missing values: {omitted}")
        if not is_complete.any():
            raise InputError(f"no subject has a value for each of {names}")
        self._columns = {
            name: parse_column(name, column[is_complete].tolist())
            for name, column in zip(columns, cells, strict=True)
        }
        regressors = [_make_regressors(values, values) for values in self._columns.values()]
        self.matrix = np.column_stack([np.ones(len(self.rows)), *regressors])
        if len(self.rows) < (min_count := self.matrix.shape[1] + _MIN_RESIDUAL_DOF):
            raise InputError(
                f"conditioning on {names} needs {min_count} subjects with values, "
                f"but there are {len(self.rows)}"
            )
        if np.linalg.matrix_rank(self.matrix, rtol=1e-10) < self.matrix.shape[1]:
            raise InputError(f"the columns {names} are collinear; condition on fewer")

    def encode_values(self, requested: Mapping[str, object], notes: list[str]) -> Floats:
        """Return the row (P,) for the `requested` values. Append any extrapolation to `notes`."""
        regressors = [
            _make_regressors(values, np.array([_parse_value(name, values, requested[name], notes)]))
            for name, values in self._columns.items()
        ]
        return np.column_stack([[1.0], *regressors])[0]


def condition_scores(model: ShapeModel, where: Mapping[str, object]) -> ScoreDistribution:
    """Regress the scores on the columns in `where`, and return the prediction at its values.

    The covariance is that of the residuals.
    """
    mode_count = len(model.std)
    if not where:
        return ScoreDistribution(np.zeros(mode_count), np.eye(mode_count), [])
    design = CovariateDesign(model, list(where))
    scores, notes = model.scores[design.rows] / model.std, list(design.notes)
    coefficients = np.linalg.lstsq(design.matrix, scores)[0]
    residuals = scores - design.matrix @ coefficients
    variances, axes = np.linalg.eigh(residuals.T @ residuals / np.subtract(*design.matrix.shape))
    mean = design.encode_values(where, notes) @ coefficients
    return ScoreDistribution(mean, axes * np.sqrt(variances.clip(0)) @ axes.T, notes)


def _make_regressors(column: Array, values: Array) -> Floats:
    """Return the regressors (n, k) for `values` (n,) of the covariate with the cells `column`."""
    if is_numeric(column):
        return (values[:, None] - column.mean()) / column.std()
    return (values[:, None] == np.unique(column)[1:]).astype(float)


def _parse_value(name: str, column: Array, requested: object, notes: list[str]) -> float | str:
    """Return `requested` as a number or a group name, like the values in `column`."""
    text = str(requested).strip()
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not is_numeric(column):
        groups = np.unique(column)
        group = text if text in groups else f"{number:z.15g}"
        if group not in groups:
            raise InputError(
                f"no subject has {name}={text}; its values are {format_list(groups.tolist())}"
            )
        return group
    if not math.isfinite(number):
        raise InputError(f"the column {name!r} is numeric, but the requested value is {text!r}")
    if not column.min() <= number <= column.max():
        notes.append(
            f"{name}={text} is extrapolated: the subjects range from {column.min():g} to "
            f"{column.max():g}"
        )
    return number

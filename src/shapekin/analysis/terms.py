"""The terms of a design: a column, `log(a)` or an interaction `a:b`, and their regressors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from shapekin.analysis.covariates import get_column, has_column, is_numeric
from shapekin.arrays import Array, Floats, Indices, Mask
from shapekin.model.shape_model import ShapeModel

_LOGARITHM = re.compile(r"log\((.+)\)")


class Factor(NamedTuple):
    """A column, or its natural logarithm. A term is the product of its factors."""

    column: str
    is_log: bool = False

    @property
    def name(self) -> str:
        return f"log({self.column})" if self.is_log else self.column


def parse_term(model: ShapeModel, term: str) -> tuple[Factor, ...]:
    """Return the factors of `term`. A column whose name looks like a formula takes precedence."""
    factors: tuple[Factor, ...] = (Factor(term),)
    if isinstance(term, str):
        factors = (_parse_factor(model, term),)
        if not has_column(model, factors[0].column):
            factors = tuple(_parse_factor(model, text.strip()) for text in term.split(":"))
    for factor in factors:
        if not has_column(model, factor.column):
            get_column(model, factor.column)  # raises, and suggests a name
    return factors


def _parse_factor(model: ShapeModel, text: str) -> Factor:
    match = None if has_column(model, text) else _LOGARITHM.fullmatch(text)
    return Factor(match[1].strip(), is_log=True) if match else Factor(text)


@dataclass(frozen=True, eq=False)
class CodedFactor:
    """A factor's `values` (n,): numbers, before any logarithm, or group names."""

    factor: Factor
    values: Array
    reference: str | None = None

    @property
    def is_numeric(self) -> bool:
        return is_numeric(self.values)

    def select_rows(self, rows: Indices | Mask) -> CodedFactor:
        return replace(self, values=self.values[rows])

    def list_groups(self) -> list[str]:
        """Return the reference, then the other groups in alphabetical order."""
        names = [] if self.is_numeric else np.unique(self.values).tolist()
        return sorted(names, key=lambda name: name != self.reference)

    def make_regressors(self) -> Floats:
        """Return the numbers as one column, or an indicator for each group but the first."""
        if not self.is_numeric:
            return (self.values[:, None] == np.array(self.list_groups())[1:]).astype(np.float64)
        numbers = np.log(self.values) if self.factor.is_log else self.values
        # Centring keeps a product such as year × dose well conditioned, and changes no contrast.
        return (numbers - numbers.mean())[:, None]


class FactorContrast(NamedTuple):
    """Of the factor `name`: the second of two `groups` minus the first, or else its slope."""

    name: str
    groups: tuple[str, ...] = ()


class ContrastWeights(NamedTuple):
    """A named combination, by `weights` (q,), of the coefficients of a term's regressors."""

    name: str
    factors: tuple[FactorContrast, ...]
    weights: Floats

    @property
    def groups(self) -> tuple[str, ...]:
        """The pair of groups of the first categorical factor, if the term has one."""
        return next((factor.groups for factor in self.factors if factor.groups), ())


def make_term_regressors(factors: Sequence[CodedFactor]) -> Floats:
    """Return (n, q): each product of one regressor from each of `factors`."""
    return reduce(
        lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1),
        (factor.make_regressors() for factor in factors),
    )


def make_lower_order_regressors(factors: Sequence[CodedFactor]) -> Floats:
    """Return (n, z): the regressors of the terms within an interaction, such as a and b in a:b."""
    subsets = (subset for size in range(1, len(factors)) for subset in combinations(factors, size))
    return np.hstack([np.empty((len(factors[0].values), 0)), *map(make_term_regressors, subsets)])


def list_contrasts(factors: Sequence[CodedFactor], all_pairs: bool) -> list[ContrastWeights]:
    """Return each product of one contrast from each of `factors`.

    A factor contributes its slope, or its groups minus its first. With `all_pairs`, one without a
    reference contributes every pair of groups.
    """
    ordered = [_list_factor_contrasts(factor, all_pairs) for factor in factors]
    contrasts = []
    for members in product(*ordered):
        names = [member.name for member in members if member.groups]
        name = " × ".join(f"({name})" for name in names) if len(names) > 1 else "".join(names)
        slopes = [member.name for member in members if not member.groups]
        contrasts.append(
            ContrastWeights(
                " ".join([name, *slopes]).strip(),
                tuple(member.factors[0] for member in members),
                reduce(np.kron, (member.weights for member in members)),
            )
        )
    return contrasts


def _list_factor_contrasts(factor: CodedFactor, all_pairs: bool) -> list[ContrastWeights]:
    name = factor.factor.name
    if factor.is_numeric:
        return [ContrastWeights(f"per unit of {name}", (FactorContrast(name),), np.ones(1))]
    groups = factor.list_groups()
    means = np.eye(len(groups))[:, 1:]
    return [
        ContrastWeights(
            f"{groups[j]} - {groups[i]}",
            (FactorContrast(name, (groups[i], groups[j])),),
            means[j] - means[i],
        )
        for i, j in combinations(range(len(groups)), 2)
        if i == 0 or (all_pairs and factor.reference is None)
    ]

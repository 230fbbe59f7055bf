"""The comparisons of a report: those that the user names, or else a few exploratory ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from shapekin.analysis.comparison import (
    DEFAULT_PERMUTATIONS,
    MAX_PERMUTATIONS,
    check_field,
    omit_incomplete_subjects,
    run_comparison,
)
from shapekin.analysis.comparison_result import Comparison
from shapekin.analysis.covariates import get_column, is_numeric, normalise_value, parse_column
from shapekin.analysis.design import Design, DesignOptions, is_person_column, make_design
from shapekin.analysis.frames import align_to_mean
from shapekin.analysis.selection import find_unselected
from shapekin.analysis.terms import parse_term
from shapekin.errors import InputError, check_integer
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.threads import Threads

MAX_EXPLORATORY_GROUPS = 8
_MAX_EXPLORATORY_COMPARISONS = 4


@dataclass(frozen=True)
class InferenceOptions:
    """The arguments of `compare` that choose what is tested, and how it is resampled."""

    field: str | None = None
    part: str | None = None
    permutations: int = DEFAULT_PERMUTATIONS
    seed: int = 0


class ComparisonPlan:
    """The tests of the terms `by`. The constructor validates all arguments, and runs no test."""

    def __init__(
        self,
        model: ShapeModel,
        by: Sequence[str],
        options: DesignOptions,
        inference: InferenceOptions,
    ) -> None:
        check_integer("permutations", inference.permutations, 1, MAX_PERMUTATIONS)
        check_integer("seed", inference.seed, 0)
        if options.reference and not by:
            raise InputError("reference needs by (--by TERM), the term whose group it is")
        options.check_names(model)  # even if no comparison runs
        find_unselected(model, (), options.where)
        self._model = align_to_mean(model, None, inference.part)
        self._options, self._inference = options, inference
        if inference.field is not None:
            check_field(self._model, inference.field)
        self._designs = [
            self._make_design(term, replace(options, reference=references))
            for term, references in _distribute_references(model, by, options).items()
        ]

    def run_tests(self, suspects: Mapping[str, list[str]], pool: Threads) -> list[Comparison]:
        """Test each term. Without terms, test the first few covariates that can be tested."""
        inference = self._inference

        def run_test(design: Design) -> Comparison:
            result = run_comparison(
                self._model, design, suspects, pool,
                field=inference.field, permutations=inference.permutations,
                classify=bool(self._designs), seed=inference.seed,
            )  # fmt: skip
            return replace(result, part=inference.part)

        def run_exploratory_tests() -> Iterator[Comparison]:
            for name in sorted(self._model.covariates, key=lambda name: name == "side"):
                with suppress(InputError):
                    design = self._make_design(name, self._options)
                    # Many groups of one, which the design leaves out, indicate free text.
                    groups = set(get_column(self._model, name)) - {""} if design.groups else ()
                    if len(groups) <= MAX_EXPLORATORY_GROUPS and not is_person_column(name):
                        yield run_test(design)

        if self._designs:
            return list(map(run_test, self._designs))
        return list(islice(run_exploratory_tests(), _MAX_EXPLORATORY_COMPARISONS))

    def _make_design(self, term: str, options: DesignOptions) -> Design:
        design, field = make_design(self._model, term, options), self._inference.field
        return design if field is None else omit_incomplete_subjects(self._model, field, design)


def _distribute_references(
    model: ShapeModel, by: Sequence[str], options: DesignOptions
) -> dict[str, tuple[str, ...]]:
    """Return, for each term, those of `options.reference` that are its groups.

    A reference makes a numeric term categorical, so it goes to one only if no categorical term
    has it. One that no term has goes to all, and `make_design` rejects it.
    """
    references: dict[str, tuple[str, ...]] = dict.fromkeys(by, ())

    def has_value(term: str, value: str, *, as_group: bool) -> bool:
        for factor in parse_term(model, term):
            cells = list(filter(None, get_column(model, factor.column)))
            if normalise_value(value) not in map(normalise_value, cells):
                continue
            is_categorical = options.groups or factor.column in options.categorical
            if not (as_group and is_numeric(parse_column(factor.column, cells, is_categorical))):
                return True
        return False

    for value in options.reference:
        terms = [term for term in references if has_value(term, value, as_group=len(by) > 1)]
        terms = terms or [term for term in references if has_value(term, value, as_group=False)]
        for term in terms or references:
            references[term] += (value,)
    return references

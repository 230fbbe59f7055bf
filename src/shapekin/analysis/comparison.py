"""Global and pointwise tests of whether shape, or a field, depends on a term."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shapekin.analysis.arguments import ModelLike, as_model, as_names, check_threads
from shapekin.analysis.classification import estimate_accuracy
from shapekin.analysis.comparison_result import (
    SIGNIFICANCE_LEVEL,
    SIZE_FREE_ALIGNMENTS,
    Comparison,
    Contrast,
)
from shapekin.analysis.covariates import SIZE_MEASURES, add_covariates
from shapekin.analysis.design import Design, DesignOptions, make_design
from shapekin.analysis.frames import align_to_mean
from shapekin.analysis.linear_model import describe_collinearity
from shapekin.analysis.response import (
    find_incomplete_rows,
    make_field_response,
    make_shape_response,
)
from shapekin.analysis.selection import as_conditions
from shapekin.analysis.sign_flip_test import Significance, run_sign_flip_test
from shapekin.analysis.suspects import find_suspects
from shapekin.arrays import Floats
from shapekin.errors import InputError, check_integer, format_list
from shapekin.io.tables.covariate_join import Covariates
from shapekin.model.fields import get_point_values, list_fields
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.threads import Threads, open_thread_pool
from shapekin.plugins.options import did_you_mean

MAX_PERMUTATIONS = 1_000_000
DEFAULT_PERMUTATIONS = 10_000

_MIN_PERSONS_FOR_SIGNIFICANCE = 6
_VARIANCE_SCOPES = {"paired": " within persons", "persons": " between persons"}


def compare(
    model: ModelLike,
    by: str,
    *,
    adjust: str | Sequence[str] = (),
    reference: str | Sequence[str] | None = None,
    where: Mapping[str, object] | None = None,
    field: str | None = None,
    part: str | None = None,
    person: str | None = None,
    covariates: Covariates | None = None,
    exclude: str | Sequence[str] = (),
    groups: bool = False,
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    align: str | None = None,
    permutations: int = DEFAULT_PERMUTATIONS,
    classify: bool = True,
    seed: int = 0,
    threads: int | None = None,
) -> Comparison:
    """Test whether shape, or `field`, depends on the term `by`, given the terms in `adjust`.

    A term is a column, `log(a)` or an interaction `a:b`. Every pair of groups is compared, or each
    group with `reference`. `where` maps columns to the values that select the subjects, and `part`
    selects the points. Rows with the same `person`, by default a column of that name, are one unit
    of inference. `covariates` adds columns from a table or a mapping. `categorical` and `numeric`
    name columns whose coding is not to be inferred, and `groups` makes `by` categorical. Without
    `classify`, `accuracy` is not estimated, which avoids importing scikit-learn.
    """
    check_integer("permutations", permutations, 1, MAX_PERMUTATIONS)
    check_integer("seed", seed, 0)
    check_threads(threads)
    model, join = add_covariates(as_model(model), covariates)
    options = DesignOptions(
        as_names(adjust),
        person,
        as_names(exclude),
        groups,
        as_names(categorical),
        as_names(numeric),
        as_names(reference),
        as_conditions(where),
    )
    design = make_design(model, by, options)
    if field is None and _is_size_term(model, design):
        if align in ("rigid", "none"):
            raise InputError(
                f"by={by!r} with align={align!r} would test size against shapes that include it; "
                "omit align, or give similarity"
            )
        align = align or _choose_size_free_alignment(model)
    with open_thread_pool(threads) as pool:
        aligned = align_to_mean(model, align, part)
        if field is not None:
            design = omit_incomplete_subjects(aligned, field, design)
        result = run_comparison(
            aligned, design, find_suspects(model), pool,
            field=field, permutations=permutations, classify=classify, seed=seed,
        )  # fmt: skip
    return replace(result, part=part, notes=join.list_notes() + result.notes)


def run_comparison(
    model: ShapeModel,
    design: Design,
    suspects: Mapping[str, list[str]],
    pool: Threads,
    *,
    field: str | None = None,
    permutations: int = DEFAULT_PERMUTATIONS,
    classify: bool = True,
    seed: int = 0,
) -> Comparison:
    """Test a `design` of `model`. If shape is tested against a size measure, remove scale first."""
    notes = list(design.notes)
    if field is None:
        if _is_size_term(model, design):
            model = align_to_mean(model, _choose_size_free_alignment(model))
        response, is_tested = make_shape_response(model), np.ones(len(model.mean), bool)
    else:
        values = get_point_values(model, field)
        is_tested = np.isfinite(values)[design.rows].all(axis=0)
        response = make_field_response(field, values[:, is_tested])
        if not is_tested.all():
            notes.append(
                f"{(~is_tested).sum()} points were not tested, as a subject has no {field} there"
            )
    result = run_sign_flip_test(response, design, permutations, seed, pool)
    is_classified = classify and design.groups and len(design.factors) == 1
    accuracy = estimate_accuracy(response, design, seed) if is_classified else None
    notes += describe_collinearity(design)
    if result.is_skewed:
        notes.append(
            f"{field} is strongly skewed, so the global test uses the strongest point alone"
        )
    notes += _describe_p_value_limits(design)

    def expand_map(tested_values: Floats) -> Floats:
        all_values = np.full(len(is_tested), np.nan)
        all_values[is_tested] = tested_values
        return all_values

    def expand_maps(test: Significance) -> dict[str, Floats]:
        return {name: expand_map(tested_values) for name, tested_values in test.points.items()}

    contrasts = [
        Contrast(contrast.name, contrast.groups, test.p_value, expand_maps(test))
        for contrast, test in zip(design.contrasts, result.contrasts, strict=True)
    ]
    return Comparison(
        by=design.by,
        adjust=design.options.adjust,
        person=design.options.person,
        where=design.options.where,
        part=None,
        field=field,
        align=model.align,
        units=model.units,
        coding=design.coding,
        scheme=design.scheme,
        permutations=permutations,
        subjects=len(design.rows),
        persons=design.person_count,
        groups=design.groups,
        left_out=design.left_out,
        suspects={name: reason for name, reason in suspects.items() if name not in design.left_out},
        notes=notes,
        **vars(replace(result.omnibus, points=expand_maps(result.omnibus))),
        effect_size=result.r_squared,
        effect_size_of=f"{field or 'shape'} variance{_VARIANCE_SCOPES.get(design.scheme, '')}",
        accuracy=accuracy.value if accuracy else None,
        accuracy_interval=accuracy.interval if accuracy else None,
        displacement={
            contrast.name: expand_map(effects)
            for contrast, effects in zip(contrasts, result.effects, strict=True)
        },
        contrasts=contrasts if len(contrasts) > 1 else [],
        contrast_factors={contrast.name: contrast.factors for contrast in design.contrasts},
        model=model,
    )


def check_field(model: ShapeModel, field: str) -> None:
    """Raise InputError unless `model` has `field`."""
    if field not in (names := list_fields(model)):
        hint = (
            did_you_mean(str(field), names)
            if names
            else "fields come from the input meshes' point arrays, or from columns image_<name>"
        )
        raise InputError(f"there is no field {field!r} on {', '.join(model.parts)}; {hint}")


def omit_incomplete_subjects(model: ShapeModel, field: str, design: Design) -> Design:
    """Return `design` without the subjects that lack `field`, or too many of its values."""
    check_field(model, field)
    values = get_point_values(model, field)
    missing_counts = np.isnan(values).sum(axis=1)
    reasons = {
        model.ids[row]: f"no {field}"
        + (f" at {missing_counts[row]} points" if missing_counts[row] < values.shape[1] else "")
        for row in find_incomplete_rows(values, design.rows)
    }
    if not reasons:
        return design
    if len(design.rows) - len(reasons) < 3:
        raise InputError(
            f"field={field!r} needs at least 3 subjects with values at the same points"
        )
    # Subjects that the design left out stay out, as their values have not been checked.
    reduced = make_design(model, design.by, design.options, design.left_out | reasons)
    return replace(reduced, notes=list(dict.fromkeys(design.notes + reduced.notes)))


def _describe_p_value_limits(design: Design) -> list[str]:
    """Return a note if too few persons, and so sign patterns, make significance unattainable."""
    if (person_count := design.person_count) < _MIN_PERSONS_FOR_SIGNIFICANCE:
        min_p_value = 2.0 ** (1 - person_count)
        return [f"with {person_count} persons, p cannot fall below about {min_p_value:.2g}"]
    if len(design.contrasts) == 1:
        return []
    groups = next(factor.values for factor in design.factors if not factor.is_numeric)
    names = []
    for contrast in design.contrasts:
        person_count = len(np.unique(design.persons[np.isin(groups, contrast.groups)]))
        if len(design.contrasts) * 2.0 ** (1 - person_count) > SIGNIFICANCE_LEVEL:
            names.append(contrast.name)
    if not names:
        return []
    return [
        f"there are too few persons for {format_list(names)} to reach {SIGNIFICANCE_LEVEL:.0%} "
        f"among {len(design.contrasts)} contrasts; test fewer, with --reference or --where"
    ]


def _choose_size_free_alignment(model: ShapeModel) -> str:
    return model.align if model.align in SIZE_FREE_ALIGNMENTS else "similarity"


def _is_size_term(model: ShapeModel, design: Design) -> bool:
    """Return whether a tested column equals a size measure of the subjects, under any name."""
    return any(
        np.allclose(factor.values, model.subject_arrays[name][design.rows], rtol=1e-3, atol=0)
        for factor in design.factors
        for name in SIZE_MEASURES
        if factor.is_numeric and name in model.subject_arrays
    )

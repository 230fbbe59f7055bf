"""The annealing schedule: the stage and σ of each step."""

from typing import Literal, NamedTuple

import numpy as np

Stage = Literal["register", "learn", "select", "finish"]

_SIGMA_LEVEL_COUNT = 5
_REGISTER_STEP_COUNT, _REFIT_STEP_COUNT, _FINISH_STEP_COUNT = 6, 4, 6


class Step(NamedTuple):
    stage: Stage
    sigma: float


def make_schedule(
    initial_sigma: float,
    final_sigma: float,
    iteration_count: int,
    *,
    has_register_stage: bool,
    select_step_count: int,
    has_finish_stage: bool,
) -> list[Step]:
    """Return all steps of a run. Learning anneals σ from `initial_sigma` to `final_sigma`.

    Each of the `select_step_count` selection steps evaluates one mode count.
    """
    register_sigmas = (
        np.geomspace(2 * initial_sigma, initial_sigma, _REGISTER_STEP_COUNT).tolist()
        if has_register_stage
        else []
    )
    coarse_levels = np.geomspace(initial_sigma, final_sigma, _SIGMA_LEVEL_COUNT)[:-1].tolist()
    levels = [*coarse_levels, final_sigma]
    learn_sigmas = [
        levels[-1 - _SIGMA_LEVEL_COUNT * remaining_count // iteration_count]
        for remaining_count in reversed(range(iteration_count))
    ]
    return [
        *(Step("register", sigma) for sigma in register_sigmas),
        *(Step("learn", sigma) for sigma in learn_sigmas),
        *[Step("select", final_sigma)] * select_step_count,
        *[Step("learn", final_sigma)] * (_REFIT_STEP_COUNT if select_step_count else 0),
        *[Step("finish", final_sigma)] * (_FINISH_STEP_COUNT if has_finish_stage else 0),
    ]

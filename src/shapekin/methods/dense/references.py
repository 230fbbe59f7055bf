"""The subjects from which the cohort's means are estimated."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from shapekin.arrays import Floats, slices
from shapekin.parallel.sum_tree import SumTree
from shapekin.parallel.team import Team
from shapekin.registration.references import select_evenly

MAX_REFERENCE_COUNT = 128
"""Bounds the work and memory of a groupwise step. For subjects in random order, the standard error
of a mean is at most 1 / sqrt(128), or 9%, of their standard deviation."""

BATCH_SIZE = 256
"""The number of other subjects that one step registers."""

_MAX_EXAMPLE_COUNT = 16
_FIXED_POINT_SCALE = 2.0**24
"""Terms are rounded to multiples of its inverse. A change needs a new `Dense.version`."""


class ReferenceSubjects:
    """Evenly spaced subjects of the cohort of `team`. `rows` are the local ones."""

    def __init__(self, team: Team) -> None:
        indices = set(select_evenly(team.total, MAX_REFERENCE_COUNT))
        self._team, self.count = team, len(indices)
        self._leaves = {index: leaf for leaf, index in enumerate(sorted(indices))}
        self.rows = [row for row, index in enumerate(team.mine) if index in indices]
        examples = {sorted(indices)[rank] for rank in select_evenly(self.count, _MAX_EXAMPLE_COUNT)}
        self.example_rows = [row for row in self.rows if team.mine[row] in examples]
        """The few of `rows` whose surfaces the root may collect."""
        others = [index for index in range(team.total) if index not in indices]
        batch_count = -(-len(others) // BATCH_SIZE)
        self.batches = [
            [index - team.mine.start for index in others[batch::batch_count] if index in team.mine]
            for batch in range(batch_count)
        ]
        """The local rows of the other subjects, for each step. A stride spreads them over ranks."""

    def compute_means(self, work: Callable[[int], Sequence[Floats]]) -> list[Floats]:
        """Return the means over all references of the arrays that work(row) returns."""
        team, tree = self._team, SumTree(self.count)

        def add_subject(row: int) -> list[tuple[int, ...]]:
            values = work(row)
            terms = np.concatenate(values, axis=None, dtype=np.float64)
            tree.add_node(self._leaves[team.mine[row]], 1, np.rint(_FIXED_POINT_SCALE * terms))
            return [value.shape for value in values]

        shapes = team.gather(team.map_rows(add_subject, self.rows)[:1])[0]  # a rank may have none
        sizes = [math.prod(shape) for shape in shapes]
        totals = tree.compute_total(team.ranks, (sum(sizes),)) + 0.0  # replaces -0.0 with 0.0
        means = (totals / (_FIXED_POINT_SCALE * self.count)).astype(np.float32)
        return [
            means[part].reshape(shape) for part, shape in zip(slices(sizes), shapes, strict=True)
        ]

"""Summation over one fixed binary tree, whose leaves are the subjects of a cohort.

A node (start, span) is the sum of the subjects from `start` up to `start + span`, where `span` is a
power of two that divides `start`. Its value is the sum of its two children, so it does not depend
on which thread or rank computes it, or when. A range of n subjects reduces to O(log n) nodes.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shapekin.arrays import Array
from shapekin.parallel.communicator import Communicator
from shapekin.parallel.partition import partition_range

_MAX_ALLGATHER_SIZE = 1 << 15
"""Up to this many numbers over all ranks, each rank adds all of them, which saves an exchange."""

_Nodes = dict[tuple[int, int], Any]


class SumTree:
    """The nodes of a sum over `leaf_count` subjects whose siblings are not yet known."""

    def __init__(self, leaf_count: int) -> None:
        self._leaf_count, self._lock = leaf_count, threading.Lock()
        self._nodes: _Nodes = {}

    def split_into_nodes(self, leaves: range) -> Iterator[tuple[int, int]]:
        """Yield the fewest nodes that cover `leaves`. The last may extend past `leaf_count`."""
        root_span = 1 << (self._leaf_count - 1).bit_length()
        start, limit = leaves.start, root_span if leaves.stop == self._leaf_count else leaves.stop
        while start < leaves.stop:
            span = min(start & -start or root_span, 1 << (limit - start).bit_length() - 1)
            yield start, span
            start += span

    def add_node(self, start: int, span: int, value: Any) -> None:
        """Add a node, and merge it with known siblings. Thread-safe; `value` is not modified."""
        while span < self._leaf_count:
            if (sibling_start := start ^ span) < self._leaf_count:
                with self._lock:
                    if (sibling := self._nodes.pop((sibling_start, span), None)) is None:
                        self._nodes[start, span] = value
                        return
                value = np.add(value, sibling, order="C")  # commutative, unlike a longer sum
            start, span = start & ~span, 2 * span
        self._nodes[start, span] = value

    def compute_total(self, ranks: Communicator, shape: tuple[int, ...] | None = None) -> Array:
        """Return the root, from the nodes of all `ranks`. Collective: every rank must call it.

        A rank without nodes must give the `shape` of a node's value.
        """
        if ranks.size == 1:
            (root,) = self._nodes.values()
            return np.asarray(root) if self._leaf_count > 1 else np.array(root, order="C")
        if shape is None:
            shape = np.shape(next(iter(self._nodes.values())))
        if (size := math.prod(shape)) * ranks.size <= _MAX_ALLGATHER_SIZE:
            return self._merge_ranks(ranks.allgather(self._nodes))
        # Reduce-scatter: each rank adds one slice, so its traffic does not grow with `ranks.size`.
        flat_nodes = {key: np.ravel(value) for key, value in self._nodes.items()}
        outgoing = [
            {key: value[part.start : part.stop] for key, value in flat_nodes.items()}
            for part in partition_range(size, ranks.size)
        ]
        slices = ranks.allgather(self._merge_ranks(ranks.alltoall(outgoing)))
        return np.concatenate(slices).reshape(shape)

    def _merge_ranks(self, nodes_by_rank: Iterable[_Nodes]) -> Array:
        tree = SumTree(self._leaf_count)
        for nodes in nodes_by_rank:
            for (start, span), value in nodes.items():
                tree.add_node(start, span, value)
        return tree.compute_total(Communicator())

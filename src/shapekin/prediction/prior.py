"""A Gaussian prior over displacements of the mean: a cohort's covariance plus a kernel."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.geometry.poses import constrained, generators
from shapekin.geometry.transforms import Alignment
from shapekin.parallel.partition import split_into_blocks
from shapekin.prediction.cohort import TrainingCohort
from shapekin.prediction.kernel import Kernel
from shapekin.prediction.sites import NO_NODE, Sites

MAX_NODES = 1024
_BLOCK_SIZE = 2048
_NEIGHBOUR_COUNT = 32
_COARSE_MODE_COUNT = 28


@dataclass(frozen=True, eq=False)
class Prior:
    """The distribution of the sites `points`, which are the model's M points.

    `normals` (M, 3) point outward. The nodes are the rows `node_rows` of `points`, in an order in
    which every prefix is evenly spread.
    """

    cohort: TrainingCohort
    kernel: Kernel
    points: Sites
    normals: Floats
    node_rows: Indices
    alignment: Alignment
    slide: float = 0.0
    """The RMS error along the surface of a node whose surface is known."""

    @cached_property
    def nodes(self) -> Sites:
        return self.points.select_rows(self.node_rows)

    @cached_property
    def node_normals(self) -> Floats:
        return self.normals[self.node_rows]

    @cached_property
    def spacing(self) -> float:
        """The typical distance between neighbouring nodes."""
        positions = self.nodes.positions
        offsets = positions[self.node_neighbours[:, 1:4]] - positions[:, None]
        distances = np.linalg.norm(offsets, axis=2)
        return max(float(np.median(distances)), 1e-3 * self.kernel.radius)

    @cached_property
    def node_neighbours(self) -> Indices:
        """(n, k): the nodes within about three spacings of each, itself included."""
        positions, count = self.nodes.positions, min(_NEIGHBOUR_COUNT, len(self.node_rows))
        return KDTree(positions).query(positions, count)[1].reshape(-1, count).astype(np.intp)

    @cached_property
    def left_out_nodes(self) -> tuple[Floats, Floats]:
        """The positions and the normals (L, n, 3) of the nodes on the left-out subjects."""
        rows = np.ix_(self.cohort.left_out_rows, self.node_rows)
        normals = self.cohort.normals[rows]
        normals = np.where(normals.any(axis=2, keepdims=True), normals, self.node_normals)
        return self.nodes.positions + self.cohort.offsets[rows], normals

    @cached_property
    def coarse(self) -> tuple[Prior, Floats]:
        """This prior with few modes, and the matrix (T, t) that maps `Sites.offsets` to its own."""
        if self.cohort.contrasts.shape[1] <= _COARSE_MODE_COUNT:
            return self, np.eye(len(self.cohort.design))
        cohort, combinations = self.cohort.truncate_modes(_COARSE_MODE_COUNT)
        points = self.points._replace(offsets=np.tensordot(self.points.offsets, combinations, 1))
        coarse = replace(self, cohort=cohort, points=points)
        vars(coarse)["_node_kernels"] = self._node_kernels
        return coarse, combinations

    def remove_pose(self) -> Prior:
        """Return the prior for evidence that is in the world frame."""
        points = self.points._replace(motions=self.points.motions[..., :0])
        return replace(self, points=points, alignment="none")

    def compute_covariance(self, first: Sites, second: Sites, *, has_detail: bool = True) -> Floats:
        """Return the kernel (m, n) between two sets of sites."""
        if (first.nodes == NO_NODE).any() or (second.nodes == NO_NODE).any():
            return self._evaluate_kernel(first, second)[has_detail]
        rows = self._node_kernels[has_detail].take(first.nodes, 0)
        is_every_node = np.array_equal(second.nodes, self.nodes.nodes)
        return rows if is_every_node else rows.take(second.nodes, 1)

    def apply_kernel(
        self, sources: Sites, forces: Floats, targets: Sites, *, has_detail: bool = True
    ) -> Floats:
        """Return the sums (m, ...) at `targets` of the kernel times `forces` (n, ...)."""
        columns = forces.reshape(len(forces), prod(forces.shape[1:]))
        sums = np.empty((len(targets.nodes), columns.shape[1]))
        for rows in split_into_blocks(len(sums), _BLOCK_SIZE):
            block = targets.select_rows(rows)
            kernel = self.compute_covariance(sources, block, has_detail=has_detail)
            sums[rows] = (columns.T @ kernel).T
        return sums.reshape(len(sums), *forces.shape[1:])

    def make_pose_update(self, parameters: Floats) -> Floats:
        """Return the transform (4, 4) whose derivative is `Sites.motions` @ `parameters` (G,)."""
        update, (centre, basis) = np.eye(4), self._pose_basis
        update[:3] += basis @ parameters
        update[:3, 3] *= self.kernel.radius
        update[:] = constrained(update, self.alignment)
        update[:3, 3] += centre - update[:3, :3] @ centre
        return update

    @cached_property
    def _pose_basis(self) -> tuple[Floats, Floats]:
        return self.cohort.mean.mean(axis=0), generators(self.alignment).transpose(1, 2, 0)

    @cached_property
    def _node_kernels(self) -> tuple[Floats, Floats]:
        return self._evaluate_kernel(self.nodes, self.nodes)

    def _evaluate_kernel(self, first: Sites, second: Sites) -> tuple[Floats, Floats]:
        """Return the kernel without and with its detail."""
        distances = self.kernel.compute_distances(first, second)
        broad = self.kernel.evaluate_broad(distances)
        return broad, broad + self.kernel.evaluate_detail(distances, first, second)


def compute_motions(centred: Floats, radius: float, alignment: Alignment) -> Floats:
    """Return the derivatives (n, 3, G) by the pose, at offsets (n, 3) from the mean's centroid."""
    homogeneous = np.column_stack([centred, np.full(len(centred), radius)])
    return np.einsum("gij,mj->mig", generators(alignment), homogeneous, order="C")

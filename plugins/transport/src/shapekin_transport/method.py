"""Each step transports the template to every subject, smooths that map, and anneals the blur."""

from dataclasses import dataclass

import numpy as np

from shapekin import api
from shapekin.api import Floats, option
from shapekin_transport.sinkhorn import Measure, make_measure, solve_transport

_INITIAL_BLUR = 1.5
_OVER_RELAXATION = 1.4
_DAMPING = 0.01
"""Damps the displacement of a point that transports less than this fraction of its mass."""


@dataclass(frozen=True)
class Options:
    iterations: int = option(16, "Iterations of transport and smoothing.", least=1)
    sinkhorn: int = option(3, "Sinkhorn iterations in each transport solve.", least=1)
    blur: float = option(0.6, "The final blur, in template point spacings.", least=0.3, most=4)
    firmness: float = option(
        0.75, "Strength of the marginal constraints. 1 is balanced transport.", least=0, most=1
    )
    stiffness: float = option(100.0, "Weight of the map's bending energy.", least=1e-3)
    normals: float = option(3.0, "Weight of normals in the cost.", least=0, most=16)


class Transport(api.Method[Options]):
    """Entropic optimal transport of a template, for surfaces and point clouds.

    Unbalanced Sinkhorn iterations on a truncated Gaussian kernel give each point a displacement,
    and a thin-plate spline smooths the displacement field.
    """

    name = "transport"
    options_type = Options
    accepts = frozenset({"surface", "cloud"})

    def __init__(self, problem: api.Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.team, self.template = problem.team, api.Template(problem)
        self.targets = self.team.map(self._make_target_measures)
        self.energies, self.modes = compute_bending_modes(self.template.points.T)

    def start(self, points: Floats | None) -> api.State:
        return api.State({"moves": self.template.moves(points)}, {"done": 0})

    def step(self, state: api.State) -> api.Progress:
        state.shared["done"] += 1
        options, displacements = self.options, state.subjects["moves"]
        fraction = state.shared["done"] / options.iterations
        blur = self.template.spacing * _INITIAL_BLUR ** (1 - fraction) * options.blur**fraction
        filter_gains = 1 / (1 + np.float32(options.stiffness * blur**2) * self.energies)

        def update_subject(row: int) -> float:
            points = self.template.points + displacements[row]
            increments = self._compute_increments(row, points, blur)
            unsmoothed = (displacements[row] + _OVER_RELAXATION * increments).astype(np.float32)
            displacements[row] = (unsmoothed @ self.modes * filter_gains) @ self.modes.T
            return float((increments**2).sum(axis=0).mean())

        mean_squared_increments = self.team.gather(self.team.map(update_subject))
        return api.Progress(fraction, float(np.mean(mean_squared_increments)))

    def result(self, state: api.State) -> api.Correspondence:
        return api.Correspondence(self.template.land(state.subjects["moves"]))

    def _make_target_measures(self, row: int) -> list[Measure]:
        parts = self.template.samples(row, 4 / 3)
        return [make_measure(part.points, part.normals, part.weights) for part in parts]

    def _compute_increments(self, row: int, points: Floats, blur: float) -> Floats:
        """Return the debiased transport displacements (3, P) of `points` to the subject in `row`.

        `blur` shrinks the points inward even between identical shapes. Subtracting the
        displacements of the transport from `points` to themselves cancels that bias.
        """
        options, increments = self.options, np.zeros_like(points)
        for part_slice, target in zip(self.template.parts, self.targets[row], strict=True):
            point_count = part_slice.stop - part_slice.start
            normals = self.template.normals[:, part_slice] if target.features[3:].any() else None
            source = make_measure(points[:, part_slice], normals, np.ones(point_count))
            for sign, destination in ((1, target), (-1, source)):
                mass, pull = solve_transport(
                    source, destination, blur, options.normals, options.firmness, options.sinkhorn
                )
                increments[:, part_slice] += sign * (pull / (mass + _DAMPING))[:, :point_count]
        return increments


def compute_bending_modes(points: Floats) -> tuple[Floats, Floats]:
    """Return the thin-plate energies (P,) and orthonormal modes (P, P) of `points` (P, 3).

    The four affine modes have almost zero energy.
    """
    affine_basis = np.linalg.qr(np.column_stack([points, np.ones(len(points))]))[0]
    squared_norms = (points**2).sum(axis=1)
    kernel = -np.sqrt(np.abs(squared_norms[:, None] + squared_norms - 2 * points @ points.T))
    kernel -= affine_basis @ (affine_basis.T @ kernel)
    kernel -= (kernel @ affine_basis) @ affine_basis.T
    eigenvalues, modes = np.linalg.eigh(kernel + 1e6 * affine_basis @ affine_basis.T)
    return (1 / eigenvalues.clip(1e-9)).astype(np.float32), modes.astype(np.float32)

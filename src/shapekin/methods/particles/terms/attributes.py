"""Update the mean of the scalar attributes. The kernels read their values from the mesh."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.surface import Spots
from shapekin.methods.particles.schedule import Phase
from shapekin.methods.particles.state import ParticleState
from shapekin.methods.particles.system import SCALAR_CHANNELS, walk_particles
from shapekin.methods.particles.terms.base import Term


class AttributeTerm(Term):
    """Advance the mean's scalars with the drift. Otherwise the prior would oppose the drift."""

    def begin_iteration(self, state: ParticleState, phase: Phase) -> None:
        shared = state.shared
        if not shared.drift.any():
            return

        def compute_scalar_changes(row: int) -> Floats:
            domain, system = self.domains[row], state.subjects.get_particle_system(row)
            drifted = system._replace(cells=system.cells.copy(), weights=system.weights.copy())
            walk_particles(domain.mesh, drifted, shared.drift.copy())
            before, after = (
                domain.surface.at(
                    Spots(particles.cells, particles.weights), domain.mesh.vertex_data
                )
                for particles in (system, drifted)
            )
            return (after - before)[:, SCALAR_CHANNELS].T

        changes = np.array(self.team.map(compute_scalar_changes))
        mean_changes = self.team.sum(lambda rows: changes[rows].sum(axis=0)) / self.team.total
        scalar_rows = slice(-len(mean_changes), None)
        shared.mean[scalar_rows] += shared.attribute_gains[scalar_rows, None] * mean_changes

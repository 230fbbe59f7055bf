"""A final greedy pass that moves a few particles into concavities which have none.

The springs keep particles out of a deep concavity that only some subjects have. A particle from
its rim is moved into it, provided that no triangle of neighbouring particles flips.
"""

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.neighbourhoods import fan_triangles, nearest_on_same_side
from shapekin.geometry.surface import Spots, Surface, unit
from shapekin.kernels.jit import kernel
from shapekin.methods.particles.system import ParticleSystem

_MIN_TRIANGLE_COSINE = 0.03
"""The minimum cosine between a triangle's normal and the surface normal after a move."""
_COVERAGE_RADIUS = 1.0
"""In spacings. A sample further than this from every particle is uncovered."""
_MIN_GAIN = 1.1
"""The minimum gain of a move, in area per particle times coverage radii to the fourth power."""
_MAX_MOVED_FRACTION = 0.03
_CANDIDATE_COUNT = 6
"""The number of particles that are considered for each concavity."""
_MAX_TARGET_COUNT = 32
"""The maximum number of destinations that are considered in each concavity."""
_MAX_GAIN_SAMPLE_COUNT = 512


class TriangleFans:
    """The triangles between neighbouring particles of the mean shape, indexed by particle."""

    def __init__(self, points: Floats, normals: Floats) -> None:
        triangles = fan_triangles(points, normals)
        # Each triangle appears once for each corner, with that corner first.
        rolled = np.concatenate([np.roll(triangles, k, axis=1) for k in range(3)])
        self._triangles = rolled[rolled[:, 0].argsort(kind="stable")]
        self._starts = np.searchsorted(self._triangles[:, 0], np.arange(len(points) + 1))

    def compute_min_cosines(
        self,
        particles: Indices,
        points: Floats,
        normals: Floats,
        targets: Floats,
        target_normals: Floats,
    ) -> Floats:
        """Return the worst orientation (P, T) of the fans of `particles` (P,) at `targets` (T, 3).

        It is the minimum cosine between a triangle's normal and the surface normal, or -1 for a
        particle without triangles. `points` and `normals` (M, 3) describe all particles.
        """
        if not len(self._triangles):
            return np.full((len(particles), len(targets)), -1.0)
        fan_sizes = self._starts[particles + 1] - self._starts[particles]
        slots = np.minimum(np.arange(fan_sizes.max(initial=1)), fan_sizes[:, None] - 1)
        edges = self._triangles[self._starts[particles, None] + slots, 1:].T[..., None]
        area_vectors = np.cross(points[edges[0]] - targets, points[edges[1]] - targets)
        cosines = np.vecdot(unit(area_vectors), unit(normals[edges].sum(axis=0) + target_normals))
        return np.where(fan_sizes[:, None] > 0, cosines.min(axis=0), -1)


def cover_concavities(
    surface: Surface,
    vertex_normals: Floats,
    system: ParticleSystem,
    samples: Spots,
    fans: TriangleFans,
) -> Floats:
    """Return the particles' positions (M, 3) after the pass. `samples` cover `surface` evenly."""
    spots, spacings = Spots(system.cells, system.weights), system.spacings
    points, normals = surface.at(spots), unit(surface.at(spots, vertex_normals))
    sample_points, sample_normals = surface.at(samples), unit(surface.at(samples, vertex_normals))
    distances, nearest = nearest_on_same_side(points, normals, sample_points, sample_normals)
    radii = _COVERAGE_RADIUS * spacings[nearest]

    # Only uncovered samples are used below. Their distances are in coverage radii.
    uncovered = np.flatnonzero(distances > radii)
    sample_cells, radii = samples.cells[uncovered], radii[uncovered]
    sample_points, sample_normals = sample_points[uncovered], sample_normals[uncovered]
    distances = distances[uncovered] / radii
    sample_weight = len(points) / len(samples.cells)
    if sample_weight * (distances**4 - 1).sum() < _MIN_GAIN:
        return points

    face_particles = np.full(len(surface.faces), -1, np.int32)  # a movable particle, or -1
    face_particles[spots.cells] = np.where(system.step_scale > 0, np.arange(len(points)), -1)
    visited, queue = np.full_like(face_particles, -1), np.empty_like(face_particles)
    for iteration in range(int(_MAX_MOVED_FRACTION * len(points))):
        deepest = int(distances.argmax())
        to_deepest = np.linalg.norm(sample_points - sample_points[deepest], axis=1) / radii
        region = np.flatnonzero((to_deepest < 2 * distances[deepest]) & (distances > 1))
        if not len(region):
            break
        targets = region[to_deepest[region] < distances[deepest]]
        targets = targets[:: len(targets) // _MAX_TARGET_COUNT + 1]
        region = region[:: (stride := len(region) // _MAX_GAIN_SAMPLE_COUNT + 1)]
        to_targets = (
            np.linalg.norm(sample_points[region] - sample_points[targets, None], axis=2)
            / radii[region]
        )
        reductions = distances[region] ** 4 - to_targets.clip(1, distances[region]) ** 4
        gains = sample_weight * stride * reductions.sum(axis=1)

        candidates = np.empty(_CANDIDATE_COUNT, np.int64)
        candidate_count = _find_nearest_particles(
            surface.twins, face_particles, sample_cells[deepest], iteration, visited, queue,
            candidates,
        )  # fmt: skip
        candidates, net_gains = candidates[:candidate_count], np.zeros((1, 1))
        if candidate_count and gains.max() >= _MIN_GAIN:
            cosines = fans.compute_min_cosines(
                candidates, points, normals, sample_points[targets], sample_normals[targets]
            )
            # A long move adds variance that no other subject shares, so it must gain more.
            squared_lengths = ((points[candidates, None] - sample_points[targets]) ** 2).sum(axis=2)
            penalties = 1 + squared_lengths / radii[targets] ** 2
            net_gains = np.where(cosines > _MIN_TRIANGLE_COSINE, gains / penalties, 0)
        if net_gains.max() < _MIN_GAIN:
            distances[targets] = distances[to_deepest < 0.5] = 1  # exclude from later iterations
            continue

        candidate_index, target_index = np.unravel_index(net_gains.argmax(), net_gains.shape)
        particle, target = candidates[candidate_index], targets[target_index]
        points[particle], normals[particle] = sample_points[target], sample_normals[target]
        face_particles[spots.cells[particle]] = -1
        to_particle = np.linalg.norm(sample_points - sample_points[target], axis=1) / radii
        distances = to_particle.clip(1, distances)
    return points


@kernel
def _find_nearest_particles(
    twins: Indices,
    face_particles: Indices,
    start_face: int,
    search_id: int,
    visited: Indices,
    queue: Indices,
    out: Indices,
) -> int:
    """Fill `out` by breadth-first search from `start_face`, and return the number of particles.

    `visited` and `queue` are scratch arrays. `search_id` must differ between calls.
    """
    queue[0], visited[start_face] = start_face, search_id
    head, tail, particle_count = 0, 1, 0
    while head < tail and particle_count < len(out):
        face = queue[head]
        head += 1
        if face_particles[face] >= 0:
            out[particle_count] = face_particles[face]
            particle_count += 1
        for corner in range(3):
            adjacent_face = twins[face, corner] // 3
            if adjacent_face >= 0 and visited[adjacent_face] != search_id:
                queue[tail], visited[adjacent_face] = adjacent_face, search_id
                tail += 1
    return particle_count

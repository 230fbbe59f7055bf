"""Direct placement of particles: at the start, at a split, and when their normals are flipped."""

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.sampling import farthest_points, hexagonal_spacing, scatter
from shapekin.geometry.surface import Spots, unit
from shapekin.geometry.transforms import apply, matrix
from shapekin.methods.particles.domain import ParticleDomain
from shapekin.methods.particles.neighbours import RING_SIZE
from shapekin.methods.particles.options import Options
from shapekin.methods.particles.state import SharedState
from shapekin.methods.particles.system import ParticleSystem
from shapekin.methods.particles.terms.landmarks import fit_landmark_rotation, warp_by_landmarks
from shapekin.model.cohort import Subject

_NORMAL_OFFSET = 0.4
"""The offset of seed candidates along their normals, in spacings."""
_SPLIT_DISTANCE = 0.21
"""The initial distance of each child from its parent, in the parent's spacings."""


def sample_seeds(typical: Subject, counts: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Return even points (M, 3) of `typical`, centred and scaled to size 1, and their normals."""
    seeds, seed_normals = [], []
    for part, count in zip(typical.parts.values(), counts, strict=True):
        spots = scatter(part, 32 * count)
        points, normals = part.at(spots), unit(part.at(spots, part.normals()))
        # The offset separates the two faces of a thin plate, so that both are sampled.
        offset_points = points + _NORMAL_OFFSET * hexagonal_spacing(part.area, count) * normals
        indices = farthest_points(offset_points, count)
        seeds.append((points[indices] - typical.centre) / typical.size)
        seed_normals.append(normals[indices])
    return np.concatenate(seeds), np.concatenate(seed_normals)


def initialize_subject(
    domain: ParticleDomain, typical: Subject, seeds: Floats, options: Options
) -> tuple[Floats, Floats, Floats]:
    """Return the initial pose (4, 4), `seeds` in the subject's frame, and the pose's rotation."""
    subject, schema = domain.subject, domain.schema
    rotation: Floats = np.eye(3)
    size = subject.size if options.procrustes == "similarity" else typical.size
    centre = typical.centre if options.procrustes == "none" else subject.centre
    if schema.landmark_names:
        source, target = (
            (schema.get_landmarks(shape) - shape.centre) / shape.size
            for shape in (typical, subject)
        )
        if options.procrustes != "none":
            rotation = fit_landmark_rotation(target, source)
        seeds = warp_by_landmarks(seeds @ rotation, source @ rotation, target)
    pose = matrix(rotation / size, -(rotation @ centre) / size)
    return pose, subject.centre + subject.size * seeds, rotation


def split_particles(
    shared: SharedState,
    old_counts: tuple[int, ...],
    new_counts: tuple[int, ...],
    random: np.random.Generator,
) -> tuple[Indices, Floats]:
    """Return each new particle's parent (M,) and displacement (3, M), common to all subjects."""
    child_counts = np.concatenate(
        [1 + (np.arange(old) < new - old) for old, new in zip(old_counts, new_counts, strict=True)]
    )
    parents = np.repeat(np.arange(len(child_counts)), child_counts)
    random_vectors = random.standard_normal((len(child_counts), 3))
    directions = unit(np.cross(shared.mean_normals.T, random_vectors))
    offsets = _SPLIT_DISTANCE * shared.spacings * (child_counts - 1) * directions.T
    displacements = offsets.take(parents, axis=1)
    displacements[:, 1:][:, np.diff(parents) == 0] *= -1  # siblings move in opposite directions
    return parents, displacements.astype(np.float32)


def find_flipped_particles(
    normals: Floats, step_scales: Floats, mean_normals: Floats, min_cosine: float
) -> Indices:
    """Return the subject rows and the indices (2, k) of unpinned particles with flipped `normals`.

    A world normal (n, 3, M) is flipped if its cosine to `mean_normals` (3, M) is below
    `min_cosine`. Such a particle has crossed the rim of a plate or entered a concavity, which is
    a local minimum.
    """
    cosines = np.einsum("...am,am->...m", normals, mean_normals)
    return np.array(np.nonzero((cosines < min_cosine) & (step_scales > 0)))


def reset_particles(
    domain: ParticleDomain,
    system: ParticleSystem,
    indices: Indices,
    shared: SharedState,
    counts: tuple[int, ...],
) -> None:
    """Move the particles at the sorted `indices` to the positions that their neighbours predict.

    The projection onto the surface prefers the side that matches the mean normal.
    """
    mean = apply(np.linalg.inv(system.pose), shared.mean_positions.T)
    offsets = domain.surface.at(Spots(system.cells, system.weights)) - mean
    points = mean[indices] + offsets[shared.neighbours[:RING_SIZE, indices]].mean(axis=0)
    normals = unit(shared.mean_normals.T[indices] @ system.pose[:3, :3])
    reset_counts = tuple(np.diff(np.searchsorted(indices, np.cumsum([0, *counts]))))
    spots = domain.project_points(points, normals, reset_counts)
    system.cells[indices], system.weights[indices] = spots
    system.velocity[:, indices] = 0

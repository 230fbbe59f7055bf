"""Recover the alignment and the reflections of stored points."""

from collections.abc import Sequence

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import MIRROR, Alignment, apply, compute_rms_radius, fit_transform
from shapekin.model.source import Source
from shapekin.prepare.contours import find_flat_axis
from shapekin.registration.reflection import compute_mirror_gains, decide_reflections, has_chirality

_ROUNDING_ERROR = 3e-5
"""The error of six significant digits, relative to the largest coordinate."""


def recover_frames(
    sources: Sequence[Source], local: Floats, world: Floats
) -> tuple[Floats | None, Alignment | None]:
    """Return transforms (N, 4, 4) from `local` to `world` (N, M, 3), of the simplest exact kind.

    Return (None, None) if not even affine transforms are exact.
    """
    alignments: tuple[Alignment, ...] = ("rigid", "similarity", "affine")
    for align in alignments:
        frames = []
        for source, points, target in zip(sources, local, world, strict=True):
            tolerance = _ROUNDING_ERROR * (
                np.abs(target).max()
                + np.abs(points).max() * compute_rms_radius(target) / compute_rms_radius(points)
            )
            fits = (
                _align_points(points, target, align, is_mirrored)
                for is_mirrored in (bool(source.mirror), not source.mirror)
            )
            if (frame := next((fit for fit, error in fits if error <= tolerance), None)) is None:
                break
            frames.append(frame)
        else:
            return np.array(frames), align
    return None, None


def find_stale_transforms(sources: Sequence[Source], local: Floats, frames: Floats) -> list[str]:
    """Return the ids whose stored transform does not map their local to their world points."""
    stale = []
    for source, points, frame in zip(sources, local, frames, strict=True):
        stored = next(iter(source.parts.values())).points
        if stored and stored.transform is not None:
            error = np.abs(apply(stored.transform, points) - (world := apply(frame, points))).max()
            if error > 1e-3 * compute_rms_radius(world):
                stale.append(source.id)
    return stale


def infer_mirrors(sources: Sequence[Source], local: Floats) -> list[bool | None]:
    """Return the sources' `mirror` if any has a side, or else the minority of mirror images."""
    if any(source.side or source.mirror is not None for source in sources):
        return [source.mirror for source in sources]
    # RMS rather than squared errors: the rule then needs stronger evidence than for surfaces.
    gains = compute_mirror_gains(
        [
            [_align_points(points, local[0], "similarity", flag)[1] for flag in (False, True)]
            for points in local
        ]
    )
    is_chiral = len(gains) > 1 and has_chirality(gains[1:]) and find_flat_axis(local[0]) is None
    is_mirrored = decide_reflections(gains, is_chiral).is_mirrored
    return (is_mirrored ^ (2 * is_mirrored.sum() > len(local))).tolist()


def _align_points(
    points: Floats, target: Floats, align: Alignment, is_mirrored: bool
) -> tuple[Floats, float]:
    """Return the best transform of `points` onto `target`, and its RMS error."""
    reflection = MIRROR if is_mirrored else np.eye(4)
    transform = fit_transform(apply(reflection, points), target, align) @ reflection
    return transform, float(np.sqrt(((apply(transform, points) - target) ** 2).mean()))

"""Transfer landmarks from the annotated subjects to all others."""

import numpy as np

from shapekin.analysis.arguments import ModelLike, as_model, check_threads
from shapekin.analysis.landmark_consensus import (
    compute_consensus,
    list_landmark_names,
    observe_landmarks,
    stack_given_landmarks,
)
from shapekin.errors import InputError
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.model.anchors import Anchors, get_reference_shape
from shapekin.model.landmark_table import LandmarkTable, MisplacedLandmark
from shapekin.model.predictions import RADIUS_PER_UNCERTAINTY
from shapekin.parallel.partition import split_into_blocks
from shapekin.parallel.threads import open_thread_pool

_LANDMARKS_PER_BLOCK = 2048


def transfer_landmarks(model: ModelLike, *, threads: int | None = None) -> LandmarkTable:
    """Return every landmark on every subject. Given landmarks are kept, even if misplaced.

    The subjects of a fitted file also get the landmarks of the model that they were fitted to.
    """
    check_threads(threads)
    model = as_model(model)
    if not (names := list_landmark_names(model)):
        raise InputError(
            "no subject has landmarks; give at least one a file in the subject table's "
            "`landmarks` column, and repeat the build and any fit"
        )
    reference, given = get_reference_shape(model), stack_given_landmarks(model, names)
    positions, scales = np.empty_like(given), np.empty(len(given))
    reference_size = compute_rms_radius(reference.points)
    with open_thread_pool(threads) as pool:
        observations = observe_landmarks(model, given, reference, pool)
        records = compute_consensus(model, names, observations, reference).values()
        centres = np.array([record["position"] for record in records])
        part_indices = np.array([list(model.parts).index(record["part"]) for record in records])
        anchors = Anchors(model, reference, centres, part_indices)

        def locate_block(rows: slice) -> None:
            positions[rows] = anchors.locate_on_subjects(rows)
            sizes = compute_rms_radius(model.local_points[rows])
            scales[rows] = sizes / reference_size if reference_size else 1.0

        block_size = min(max(_LANDMARKS_PER_BLOCK // len(names), 1), 128)
        pool.map(locate_block, split_into_blocks(len(given), block_size))

    uncertainty = np.outer(scales, np.array([record["uncertainty"] for record in records], float))
    if "uncertainty" in model.subject_arrays:  # the completion of a fragment adds its own error
        completion_errors = model.subject_arrays["uncertainty"][:, anchors.nearest_points]
        uncertainty = np.hypot(uncertainty, RADIUS_PER_UNCERTAINTY * completion_errors)
    tolerances = np.array([record["tolerance"] for record in records], float)
    indices, columns = np.nonzero(
        np.linalg.norm(observations.positions - centres, axis=2) > tolerances
    )
    distances = np.linalg.norm(given - positions, axis=2)
    misplaced = tuple(
        MisplacedLandmark(model.ids[row], names[column], float(distances[row, column]))
        for row, column in zip(observations.rows[indices], columns, strict=True)
    )
    is_given = np.isfinite(given).all(axis=2)
    positions[is_given], uncertainty[is_given] = given[is_given], 0
    return LandmarkTable(
        model.ids, tuple(names), positions, is_given, uncertainty, misplaced, model.units
    )

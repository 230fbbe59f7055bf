"""Models of generated shapes whose correspondence is known, so that no method has to run."""

from dataclasses import replace
from functools import cache

import numpy as np

from shapekin.geometry.sampling import farthest_points
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import (
    MIRROR,
    apply,
    compute_rms_radius,
    matrix,
    solve_generalized_procrustes,
)
from shapekin.model.cohort import Subject
from shapekin.model.pca import compute_pca
from shapekin.model.shape_model import ShapeModel
from shapekin.pipeline.stages.measure_subject import measure_subject
from shapekin.pipeline.stages.tabulate_subjects import stack_arrays


def make_known_model(shapes, point_count=128, *, noise=0.0, **fields):
    """Return a model whose points are `point_count` vertices of each part of `shapes`.

    `shapes` are surfaces, or dicts of parts, with the same vertex order. Each subject's file frame
    has a random pose, and every third is mirrored.
    """
    cohort = [shape if isinstance(shape, dict) else {"shape": shape} for shape in shapes]
    vertex_indices = {
        name: farthest_points(part.vertices, point_count) for name, part in cohort[0].items()
    }
    point_counts, rng = dict.fromkeys(vertex_indices, point_count), np.random.default_rng(0)
    points = np.array(
        [
            np.vstack([parts[name].vertices[vertex_indices[name]] for name in parts])
            for parts in cohort
        ]
    )
    points += noise * rng.standard_normal(points.shape)
    file_frames = make_file_frames(len(cohort))
    measures = [
        measure_subject(
            Subject(
                "",
                parts,
                subject_points.mean(axis=0),
                float(compute_rms_radius(subject_points)),
                file_frame,
            ),
            subject_points,
            point_counts,
        )
        for parts, subject_points, file_frame in zip(cohort, points, file_frames, strict=True)
    ]
    to_world = solve_generalized_procrustes(points, "rigid")
    return ShapeModel(
        ids=tuple(f"s{row:02}" for row in range(len(cohort))),
        local_points=apply(np.linalg.inv(file_frames), points),
        transforms=to_world @ file_frames,
        **vars(compute_pca(apply(to_world, points))),
        align="rigid",
        parts=point_counts,
        template={name: part.transformed(to_world[0]) for name, part in cohort[0].items()},
        template_points=apply(to_world[0], points[0]),
        method="known",
        subject_arrays=stack_arrays(measures),
        notes=((),) * len(cohort),
        **fields,
    )


def make_file_frames(count):
    """Return the transforms (count, 4, 4) from the subjects' files to the generated shapes."""
    rng = np.random.default_rng(1)
    return np.array(
        [draw_random_pose(rng) @ (MIRROR if row % 3 == 2 else np.eye(4)) for row in range(count)]
    )


@cache
def make_edge_case_models():
    """Return, by name, the edge cases that every analysis must accept."""
    shapes = bones(8, vertices=600)
    group_fields = {"covariates": {"group": tuple("abababab")}}
    base_model = make_known_model(shapes, 64, **group_fields)
    upper_faces = shapes[0].faces[(shapes[0].vertices[shapes[0].faces, 2] > 0).all(axis=1)]
    second_part_transform = matrix(np.eye(3) / 2, np.array([0.0, 0, 40]))
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    segments = np.column_stack([np.arange(200), np.roll(np.arange(200), -1)])
    circle = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    first_subject = {
        name: getattr(base_model, name)[:1] for name in ("ids", "local_points", "transforms")
    }
    return {
        "cloud": make_known_model(
            [Surface(shape.vertices) for shape in shapes], 64, **group_fields
        ),
        "open": make_known_model(
            [shape.with_faces(upper_faces) for shape in shapes], 64, **group_fields
        ),
        "parts": make_known_model(
            [{"a": shape, "b": shape.transformed(second_part_transform)} for shape in shapes],
            48,
            **group_fields,
        ),
        "contour": make_known_model(
            [
                Surface(circle * [2 + index / 9, 1 + index % 3 / 20, 1], lines=segments)
                for index in range(8)
            ],
            32,
            **group_fields,
        ),
        "three points": make_known_model(shapes, 3, **group_fields),
        "one point": make_known_model(shapes, 1),
        "two subjects": make_known_model(shapes[:2], 64),
        "no modes": make_known_model([shapes[0]] * 6, 64),
        "no measures": replace(base_model, subject_arrays={}),
        "fitted": replace(
            base_model,
            **first_subject,
            scores=base_model.scores[:1],
            subject_arrays={name: values[:1] for name, values in base_model.subject_arrays.items()},
            covariates={"group": ("a",)},
            notes=((),),
            provenance={"fit": {}},
        ),
    }

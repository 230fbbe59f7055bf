"""The cohorts of the files in version_1/. Run as a script, this writes the files that are missing.

Commit 4489b39 wrote particles.h5, and commit aecda18 the others. Never write them again: they show
that files from released versions still open.
"""

from dataclasses import replace

import numpy as np
from locations import DATA_DIRECTORY

import shapekin
from shapekin import PartSource, Source, Surface
from shapekin.geometry.synthetic import bones

DIRECTORY = DATA_DIRECTORY / "version_1"
LANDMARK_INDICES = {"top": 0, "middle": 47, "bottom": 99}


def make_sources(parts_of):
    return [
        Source(
            f"s{index}",
            {name: PartSource(part) for name, part in parts_of(bone).items()},
            "R",
            {name: bone.vertices[vertex] for name, vertex in LANDMARK_INDICES.items()},
            {"age": str(30 + 7 * index), "person": f"p{index // 2}"},
        )
        for index, bone in enumerate(bones(4, vertices=100))
    ]


def make_single_part(bone):
    return {"shape": replace(bone, fields={"height": bone.vertices[:, 2]})}


def make_three_parts(bone):
    angles, ring = np.linspace(0, 2 * np.pi, 40, endpoint=False), np.arange(40)
    circle = np.column_stack([np.cos(angles), 0.6 * np.sin(angles), 0 * angles])
    return {
        "upper": bone,
        "lower": Surface(0.7 * bone.vertices + [75, 0, 0], bone.faces),
        "ring": Surface(
            bone.vertices[:, 0].max() * circle + [0, 0, 30],
            lines=np.column_stack([ring, np.roll(ring, -1)]),
        ),
    }


PARTICLE_TERMS = {
    "landmarks": "pinned",
    "landmark_distance": 1,
    "fields": "height",
    "curvature": 1,
    "geodesic": True,
    "regress": "age",
    "person": "person",
}
BUILDS = {
    "em": (make_single_part, {"method": "em", "points": 48}),
    "parts": (make_three_parts, {"points": {"upper": 32, "lower": 24, "ring": 12}}),
    "particle_terms": (make_single_part, {"points": 48, "options": PARTICLE_TERMS}),
}

if __name__ == "__main__":
    for name, (parts_of, keywords) in BUILDS.items():
        if not (path := DIRECTORY / f"{name}.h5").exists():
            shapekin.build(make_sources(parts_of), out=path, **keywords)
    if not (path := DIRECTORY / "fitted.h5").exists():
        shapekin.fit(DIRECTORY / "em.h5", make_sources(make_single_part), shard="1/2", out=path)

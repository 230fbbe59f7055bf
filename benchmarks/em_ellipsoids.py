"""The experiment of Hufnagel et al.: do the scores separate ellipsoids with and without a bump?

python benchmarks/em_ellipsoids.py [SEEDS] [--as-printed]
"""

import argparse

import numpy as np

import shapekin
from shapekin.analysis.clustering import cluster
from shapekin.geometry.ellipsoids import ellipsoids

PUBLISHED_OPTIONS = {"smooth": False, "area_weights": False, "outliers": 0, "normals": 0}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=20)
    parser.add_argument("--as-printed", action="store_true")
    arguments = parser.parse_args()

    def build_model(shapes, **options):
        options |= PUBLISHED_OPTIONS if arguments.as_printed else {}
        return shapekin.build(shapes, align="affine", options=options, threads=1)

    rand_indices = []
    for seed in range(arguments.seeds):
        shapes, has_bump = ellipsoids(seed=seed)
        model = build_model(shapes)
        rand_indices.append(cluster(model, 2, against=has_bump).rand_index)
    print(f"Rand index: mean {np.mean(rand_indices):.3f}, minimum {min(rand_indices):.3f}")

    # Section 3.3: fit the mean from one start subject to the model from another.
    plain, bumped = (build_model(shapes, start=start_id) for start_id in model.ids[:2])
    for name, source, target in (("plain", plain, bumped), ("bumped", bumped, plain)):
        score = shapekin.fit(target, [source.mean]).scores[0, 0]
        print(f"mean from a {name} start: first score {score:.2f}, deviation {target.std[0]:.2f}")


if __name__ == "__main__":
    main()

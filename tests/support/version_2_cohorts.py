"""The cohort of the files in version_2/. Run as a script, this writes the files that are missing.

Never write them again after a release: they show that files from released versions still open.
"""

from locations import DATA_DIRECTORY
from version_1_cohorts import make_single_part, make_sources, make_three_parts

import shapekin

DIRECTORY = DATA_DIRECTORY / "version_2"
POINT_COUNTS = {"upper": 32, "lower": 24, "ring": 12}

if __name__ == "__main__":
    DIRECTORY.mkdir(exist_ok=True)
    sources = make_sources(make_three_parts)
    if not (model_path := DIRECTORY / "parts.h5").exists():
        shapekin.build(sources, points=POINT_COUNTS, out=model_path)
    if not (path := DIRECTORY / "dense.h5").exists():
        shapekin.build(make_sources(make_single_part), points=48, out=path)
    if not (path := DIRECTORY / "fitted.h5").exists():
        shapekin.fit(model_path, sources, shard="1/2", out=path)

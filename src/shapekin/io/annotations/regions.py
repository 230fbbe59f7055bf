"""Read regions of interest from ShapeWorks' two constraint file formats."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from shapekin.errors import InputError
from shapekin.io.paths import guard_read, read_text
from shapekin.model.region import Region


def read_region(path: Path) -> Region:
    """Read a constraints JSON file, or the older text with `query` and `boundary_pts` lines."""
    with guard_read(path):
        text = read_text(path)
        try:
            is_text = text.lstrip().startswith(("query", "boundary_pts"))
            return _parse_text_region(text) if is_text else _parse_json_region(json.loads(text))
        except InputError as error:  # Region's messages lack the file name
            raise ValueError(str(error)) from None
        except (json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"is truncated or not a constraints file ({error})") from None


def _parse_json_region(content: Any) -> Region:
    content = content or {}  # ShapeWorks writes null when there are no constraints
    if content and not {"planes", "free_form_constraints"} & content.keys():
        raise ValueError("has neither `planes` nor `free_form_constraints`")
    planes: Any = [plane["points"] for plane in content.get("planes") or ()]
    free_form = content.get("free_form_constraints") or {}
    if (field := free_form.get("field")) and (field["points"] or field["scalars"]):
        return Region(planes, field["points"], field["scalars"])
    loops = tuple(loop["points"] for loop in free_form.get("boundaries") or ())
    return Region(planes, loops=loops, inside=free_form.get("query_point"))


def _parse_text_region(text: str) -> Region:
    _, *tokens = re.split(r"(query|boundary_pts)", text)
    blocks = [
        (keyword, np.array(numbers.split(), np.float64).reshape(-1, 3))
        for keyword, numbers in zip(tokens[::2], tokens[1::2], strict=True)
    ]
    loops = tuple(points for keyword, points in blocks if keyword != "query")
    if not loops:
        raise ValueError("has no `boundary_pts`")
    return Region(loops=loops, inside=dict(blocks)["query"][0])

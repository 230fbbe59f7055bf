"""The result of each comparison, with a map for each of its contrasts."""

from typing import Any

import numpy as np

from shapekin.analysis.comparison_result import SIGNIFICANCE_LEVEL, Comparison, Contrast
from shapekin.arrays import Floats
from shapekin.model.shape_model import ShapeModel
from shapekin.reporting.payload.encoding import pack_p_values, quantize_rows

_CORRECTIONS = ("p_corrected", "p_fdr")
_OMNIBUS_LEGEND = "The F statistic at each point, which is high where any groups differ"


def pack_comparison(comparison: Comparison, model: ShapeModel) -> dict[str, Any]:
    """Return the maps at all points of `model`, with NaN outside the tested part."""
    tested = model.part_slices[comparison.part] if comparison.part else slice(None)

    def expand_map(values: Floats) -> Floats:
        expanded = np.full(len(model.mean), np.nan)
        expanded[tested] = values
        return expanded

    def pack_map(name: str, legend: str, values: Floats, test: Contrast | Comparison) -> Any:
        return {
            "name": name,
            "legend": legend,
            "pValue": {
                "text": f"{test.p_value:.2g}",
                "isSignificant": test.p_value <= SIGNIFICANCE_LEVEL,
            },
            "values": quantize_rows(expand_map(values)[None], "i2").pack(),
            "pValues": {key: pack_p_values(expand_map(test.points[key])) for key in _CORRECTIONS},
        }

    tests: list[Contrast | Comparison] = [*comparison.contrasts] or [comparison]
    maps = [
        pack_map(name, comparison.describe_map(name), values, test)
        for (name, values), test in zip(comparison.displacement.items(), tests, strict=True)
    ]
    initial_index = int(np.argmin([test.p_value for test in tests]))
    if comparison.contrasts:
        omnibus = pack_map("all contrasts", _OMNIBUS_LEGEND, comparison.points["f"], comparison)
        maps, initial_index = [omnibus | {"isOmnibus": True}, *maps], initial_index + 1
    summary = comparison.summary()
    for topic in ("contrasts", "difference", "displacement"):  # the page tabulates these
        summary.pop(topic, None)
    return {
        "by": comparison.by,
        "unit": comparison.format_map_unit(),
        "summary": list(summary.items()),
        "contrasts": maps,
        "partIndex": list(model.parts).index(comparison.part) if comparison.part else None,
        "initialIndex": initial_index,
    }

"""The registration of one part of new subjects to a finished model."""

from functools import partial

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import Alignment, apply, fit_transform
from shapekin.methods.dense.options import Options
from shapekin.methods.dense.replay import ScheduleReplay
from shapekin.methods.dense.state import PartArrays
from shapekin.model.shape_model import ShapeModel
from shapekin.registration.nonrigid.initialization import initialize_from_pose


class PartFitter:
    """Registers as the build would have, against each iteration's stored means. Thread-safe."""

    def __init__(self, model: ShapeModel, name: str, options: Options) -> None:
        arrays = PartArrays(dict(model.method_arrays), list(model.parts).index(name))
        self._initialize = partial(initialize_from_pose, arrays.load_levels())
        self._replay = ScheduleReplay(arrays, options)
        self.point_indices = indices = arrays["points"]
        # The template's frame differs from the model's by a rotation.
        alignment: Alignment = "rigid" if len(indices) > 3 else "none"
        self._to_template = fit_transform(
            model.mean[model.part_slices[name]], arrays["template"][indices], alignment
        )

    def register_surface(self, surface: Surface) -> Floats:
        """Return the template's vertices (V, 3) on `surface`, which is in the world frame."""
        surface = surface.transformed(self._to_template)
        vertices = self._replay.register_surface(surface, self._initialize)[0]
        return apply(np.linalg.inv(self._to_template), vertices)

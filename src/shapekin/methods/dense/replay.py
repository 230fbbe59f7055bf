"""The registration of one subject against the means that the references had at each iteration."""

from collections.abc import Callable

from shapekin.arrays import Floats
from shapekin.geometry.surface import Surface
from shapekin.methods.dense.options import Options
from shapekin.methods.dense.schedule import make_schedule
from shapekin.methods.dense.state import PartArrays
from shapekin.registration.nonrigid.features import Target, make_target
from shapekin.registration.nonrigid.subject import Registration


class ScheduleReplay:
    """Serves fitted subjects, and those of a build that are not references. Thread-safe."""

    def __init__(self, arrays: PartArrays, options: Options) -> None:
        self._vertex_count = int(arrays["vertex_count"])
        self._schedule = make_schedule(options, float(arrays["rigidity"]))
        self._means = [arrays.load_reference(step) for step in range(len(self._schedule))]

    def register_surface(
        self, surface: Surface, initialize: Callable[[Target], tuple[Registration, bool]]
    ) -> tuple[Floats, float]:
        """Return the template's vertices (V, 3) on `surface`, and the last iteration's cost."""
        registration = initialize(make_target(surface, self._vertex_count))[0]
        cost = registration.replay_schedule(self._schedule, self._means)
        return registration.finish_surface(surface), cost

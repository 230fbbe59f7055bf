"""The groupwise registration of one part. Parts are registered independently of each other."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.neighbourhoods import nearest_keys
from shapekin.geometry.surface import Surface
from shapekin.methods.dense.options import Options
from shapekin.methods.dense.point_selection import measure_edge_lengths, select_points
from shapekin.methods.dense.references import ReferenceSubjects
from shapekin.methods.dense.replay import ScheduleReplay
from shapekin.methods.dense.schedule import make_schedule
from shapekin.methods.dense.state import PartArrays, QuantizedVertices
from shapekin.methods.dense.template import DenseTemplate, make_template
from shapekin.model.correspondence import RegisteredPart
from shapekin.model.quantization import quantize_points
from shapekin.plugins.protocol import Problem, State
from shapekin.registration.nonrigid.algebra import pad_to_quads
from shapekin.registration.nonrigid.features import (
    FEATURE_COUNT,
    Target,
    make_target,
    measure_frame,
)
from shapekin.registration.nonrigid.initialization import (
    initialize_from_points,
    initialize_from_pose,
)
from shapekin.registration.nonrigid.iteration import Reference, Settings
from shapekin.registration.nonrigid.regularization import align_rigidly
from shapekin.registration.nonrigid.subject import Registration
from shapekin.registration.nonrigid.template import COARSE, FINE, FINEST, Level, choose_vertex_count


class PartRegistration:
    """Registers the part `name` of all subjects. All that it changes is in `state`.

    The `references` iterate together, and each iteration stores their means. Any other subject then
    runs all iterations at once against those means, as a fitted one does.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        references: ReferenceSubjects,
        name: str,
        state: State,
    ) -> None:
        self._problem, self._options, self._name = problem, options, name
        self._team, self._references = problem.team, references
        part_index = list(problem.counts).index(name)
        self._shared = PartArrays(state.shared, part_index)
        self._local = PartArrays(state.subjects, part_index)
        self._target_loaders: dict[int, Callable[[], Target]] = {}

    @cached_property
    def _levels(self) -> list[Level]:
        return self._shared.load_levels()

    @cached_property
    def schedule(self) -> list[Settings]:
        return make_schedule(self._options, float(self._shared["rigidity"]))

    def initialize_references(self, points: Floats | None) -> None:
        """Make the template, and register it coarsely; through `points` (n, M, 3) if given."""
        team, cohort, count = self._team, self._problem.cohort, self._problem.counts[self._name]
        typical = cohort.typical.parts[self._name]
        self._shared["vertex_count"] = choose_vertex_count(typical)
        self._shared.store_template(self._make_template(typical, count))
        self._local["points"] = np.zeros((len(team.mine), count, 3))
        levels = self._levels
        if points is not None:
            self._local["points"][:] = points
            typical_points = team.broadcast(
                cohort.ids.index(cohort.typical.id),
                lambda row: measure_frame(typical).normalise_points(points[row]),
            )
            vertices = levels[FINEST].vertices[:, :3].astype(np.float64)
            self._shared["start_indices"] = nearest_keys(vertices, typical_points)
        bent_flags: list[bool] = []

        def initialize_subject(row: int) -> Registration:
            registration, is_bent = self._initialize_subject(row, self._get_target(row))
            bent_flags.append(is_bent)
            return registration

        self._begin_level(COARSE, 0, initialize_subject)
        # Subjects that needed geodesic matching show that the shape is articulated.
        self._shared["rigidity"] = min(2 * float(np.mean(team.gather(bent_flags))), 1.0)

    def run_iteration(self, step: int) -> float:
        """Run one iteration on each reference, and update the means. Return the mean cost."""
        settings, references = self.schedule[step], self._references
        if settings.level != self._shared["level"]:
            self._begin_level(settings.level, step, self._load_registration)
        reference = self._shared.load_reference(step)

        def update_subject(row: int) -> tuple[Floats, ...]:
            registration = self._load_registration(row)
            cost, features, _ = registration.run_iteration(settings, reference)
            vertices = align_rigidly(registration.level.vertices, registration.vertices)
            return vertices, features, np.array(cost)

        vertices, features, cost = references.compute_means(update_subject)
        self._shared.store_reference(step + 1, Reference(vertices, features))
        return float(cost)

    def finish_references(self) -> None:
        """Move the references onto their surfaces, and select the points among the vertices."""
        level, store = self._levels[FINEST], self._problem.cohort.store
        vertex_loaders: dict[int, Callable[[], Floats]] = {}

        def finish_subject(row: int) -> tuple[Floats, Floats]:
            registration = self._load_registration(row)
            vertices = registration.finish_surface(self._load_surface(row))
            del self._target_loaders[row]
            vertex_loaders[row] = store.store_value(vertices)
            quads = pad_to_quads(registration.target.frame.normalise_points(vertices))
            return align_rigidly(level.vertices, quads), measure_edge_lengths(level.graph, quads)

        mean, lengths = self._references.compute_means(finish_subject)
        features = self._shared.load_reference(len(self.schedule)).features
        agreement = np.linalg.norm(features[self._levels[FINE].labels, 0], axis=1)
        count, row_count = self._problem.counts[self._name], len(self._team.mine)
        examples = self._team.ranks.gather_to_root(
            [_normalise_vertices(vertex_loaders[row]()) for row in self._references.example_rows]
        )
        self._shared["points"] = self._team.broadcast(
            0, lambda _: select_points(level, lengths, mean, agreement, examples, count)
        )
        del self._local["vertices"], self._local["matches"]
        self._local["codes"] = np.zeros((row_count, len(mean), 3), np.int16)
        self._local["grids"] = np.zeros((row_count, 4))
        self._team.map_rows(
            lambda row: self._store_vertices(row, vertex_loaders[row]()), self._references.rows
        )

    def register_batch(self, rows: Sequence[int]) -> float:
        """Register the subjects `rows`, which are not references. Return the mean final cost."""
        replay = ScheduleReplay(self._shared, self._options)

        def register_subject(row: int) -> float:
            initialize = partial(self._initialize_subject, row)
            vertices, cost = replay.register_surface(self._load_surface(row), initialize)
            self._store_vertices(row, vertices)
            return cost

        return float(np.mean(self._team.gather(self._team.map_rows(register_subject, rows))))

    def get_result(self) -> tuple[Floats, RegisteredPart]:
        """Return the points (n, M, 3), and the registered surfaces."""
        points, indices = self._local["points"], self._shared["points"]
        vertices = QuantizedVertices(self._local["codes"], self._local["grids"], points, indices)
        return points, RegisteredPart(vertices, self._shared["faces"], indices)

    def _make_template(self, typical: Surface, point_count: int) -> DenseTemplate:
        """Make the template on one thread of the root, while the others prefetch targets."""
        team = self._team
        templates: list[DenseTemplate] = []

        def add_template() -> None:
            templates.append(make_template(typical, point_count))

        def prefetch_target(row: int) -> None:
            if not templates:  # later targets are made on first use, which saves reading them back
                self._get_target(row)

        tasks: list[Callable[[], None]] = [add_template] if team.ranks.is_root else []
        tasks += [partial(prefetch_target, row) for row in self._references.rows]
        team.map_rows(lambda index: tasks[index](), range(len(tasks)))
        return team.broadcast(0, lambda _: templates[0])

    def _load_surface(self, row: int) -> Surface:
        return self._problem.cohort.subjects[row].parts[self._name]

    def _get_target(self, row: int) -> Target:
        if loader := self._target_loaders.get(row):
            return loader()
        target = make_target(self._load_surface(row), int(self._shared["vertex_count"]))
        self._target_loaders[row] = self._problem.cohort.store.store_value(target)
        return target

    def _initialize_subject(self, row: int, target: Target) -> tuple[Registration, bool]:
        if "start_indices" not in self._shared:
            return initialize_from_pose(self._levels, target)
        indices, points = self._shared["start_indices"], self._local["points"][row]
        return initialize_from_points(self._levels, target, indices, points, COARSE), False

    def _load_registration(self, row: int) -> Registration:
        """Return the registration of a reference. Its arrays are views of the state."""
        vertices, matches = self._local["vertices"][row], self._local["matches"][row]
        level_index = int(self._shared["level"])
        return Registration(self._levels, self._get_target(row), level_index, vertices, matches)

    def _begin_level(
        self, level_index: int, step: int, get_registration: Callable[[int], Registration]
    ) -> None:
        """Refine the references, and store their mean shape for `step`, as yet without features."""
        template = self._levels[level_index].vertices
        vertices = np.zeros((len(self._team.mine), *template.shape), np.float32)
        matches = np.zeros(vertices.shape[:2], np.uint32)

        def refine_subject(row: int) -> list[Floats]:
            registration = get_registration(row)
            registration.refine_to(level_index)
            vertices[row], matches[row] = registration.vertices, registration.matches
            return [align_rigidly(template, registration.vertices)]

        (mean,) = self._references.compute_means(refine_subject)
        self._local["vertices"], self._local["matches"] = vertices, matches
        self._shared["level"] = level_index
        features = np.zeros((len(template), FEATURE_COUNT, 4), np.float32)
        self._shared.store_reference(step, Reference(mean, features))

    def _store_vertices(self, row: int, vertices: Floats) -> None:
        self._local["codes"][row], self._local["grids"][row] = quantize_points(vertices)
        self._local["points"][row] = vertices[self._shared["points"]]


def _normalise_vertices(vertices: Floats) -> Floats:
    offsets = vertices - vertices[0]
    return pad_to_quads(offsets / np.abs(offsets).max())

"""Typed views of the host's `State`, and the stored key of each attribute.

The host checkpoints two plain dicts, and shared keys become keys of model files. Released files
fix those keys, so they do not follow the attribute names.

Shapes use n local subjects, M particles, D features per particle (see `system`), K neighbours per
particle, L landmarks and R contour curves. The world frame is the common frame of the search, in
which the typical subject has size 1.
"""

from collections.abc import Iterable
from typing import Any, Self, overload

from shapekin.arrays import Array, Floats, Indices
from shapekin.methods.particles.system import POSITION_ROWS, ParticleSystem
from shapekin.plugins.protocol import State


class StoredField[Value]:
    """A descriptor that reads and writes `key` in the dict of a view."""

    def __init__(self, key: str) -> None:
        self.key = key

    @overload
    def __get__(self, view: None, owner: type) -> Self: ...
    @overload
    def __get__(self, view: _DictView, owner: type) -> Value: ...
    def __get__(self, view: _DictView | None, owner: type) -> Self | Value:
        return self if view is None else view.storage[self.key]

    def __set__(self, view: _DictView, value: Value) -> None:
        view.storage[self.key] = value


class _DictView:
    """Attribute access to `storage`, without a copy. Slots reject a misspelt assignment."""

    __slots__ = ("storage",)

    def __init__(self, storage: dict[str, Any]) -> None:
        self.storage = storage

    def has_field(self, field: StoredField[Any]) -> bool:
        return field.key in self.storage

    def select_fields(self, fields: Iterable[StoredField[Any]]) -> Self:
        """Return a view of a new dict that holds only `fields`. Arrays are not copied."""
        return type(self)({field.key: self.storage[field.key] for field in fields})


class SharedState(_DictView):
    """The values that are equal on all ranks: `State.shared`, or a model's `method_arrays`."""

    __slots__ = ()

    phase_index = StoredField[int]("phase")
    """The index of the current phase in the schedule."""
    iteration = StoredField[int]("iteration")
    """The number of completed iterations in the current phase."""

    # The mean shape.
    mean = StoredField[Floats]("mean")
    """(D, M): the mean features, in the world frame."""
    mean_normals = StoredField[Floats]("normals")
    """(3, M): the unit mean normals."""
    spacings = StoredField[Floats]("spacings")
    """(M,): each particle's ideal distance from its neighbours, in world units."""
    drift = StoredField[Floats]("drift")
    """(3, M): the step that the mean and all subjects take at the start of the next iteration."""

    # The shape prior. `ShapePrior` defines the energy.
    attribute_gains = StoredField[Floats]("gains")
    """(D - 3,): the factor that converts each attribute to a feature."""
    precision_diagonal = StoredField[Floats]("hold")
    """(D, M): the stiffness with which each feature is pulled to the mean."""
    low_rank = StoredField[Floats]("freedom")
    """(modes, 3 · M), or (modes, D · M) with `free_attributes`: the factor U."""
    score_norms = StoredField[Floats]("norms")
    """(modes,): the expected norm, over the cohort, of the scores on each row of `low_rank`."""
    neighbours = StoredField[Indices]("table")
    """(K, M): each particle's neighbours, nearest first. K is 0 until a level has a mean."""
    spring_weights = StoredField[Floats]("springs")
    """(K, M): the weight of each entry of `neighbours` in the graph Laplacian."""
    spring_positions = StoredField[Floats]("tied_at")
    """(3, M): the mean positions for which `neighbours` and `spring_weights` were computed."""
    density_force = StoredField[Floats]("shove")
    """(3, M): a force added to the repulsion. It is zero without `AdaptiveSampling`."""

    # LandmarkConstraint
    landmark_particles = StoredField[Indices]("anchors")
    """(L,): the index of the particle on each landmark."""
    mean_projected_landmarks = StoredField[Floats]("pins")
    """(L, 3): the mean world position of each landmark's projection onto its part."""
    landmark_influence = StoredField[Floats]("sway")
    """(L, M): the fraction of each landmark's offset that is added to each particle's prior."""

    # ContourConstraint
    curve_ranges = StoredField[Indices]("runs")
    """(R, 4): one `CurveRange` per row."""

    # RegressionTerm
    regression_slope = StoredField[Floats]("slope")
    """(D, M): the change of the features per unit of the normalised covariate."""
    covariate_scaling = StoredField[Floats]("scaling")
    """(2,): a `CovariateScaling`."""

    # AdaptiveSampling
    spacing_factors = StoredField[Floats]("grades")
    """(M,): the factors included in all `spacings`. Their squares average 1 on each part."""

    # Only in a model's arrays.
    length_unit = StoredField[Floats]("unit")
    """(): the typical subject's size, which is one world unit."""
    mean_landmarks = StoredField[Floats]("marks")
    """(L, 3): the mean world position of each landmark as it was given."""
    landmark_names = StoredField[Array]("landmarks")
    """(L,): the names, as UTF-8 bytes."""
    landmark_parts = StoredField[Indices]("homes")
    """(L,): the index of each landmark's part."""
    field_means = StoredField[Floats]("centres")
    """(fields, parts): the cohort's mean of each scalar field."""
    field_stds = StoredField[Floats]("spreads")
    """(fields, parts): the standard deviation of each scalar field, or 0 where it is unused."""

    @property
    def mean_positions(self) -> Floats:
        """(3, M): a writable view of the position rows of `mean`."""
        return self.mean[POSITION_ROWS]


class SubjectState(_DictView):
    """The arrays that have one row per local subject: `State.subjects`."""

    __slots__ = ()

    cells = StoredField[Indices]("cells")
    """(n, M): the index of each particle's cell in its subject's mesh."""
    weights = StoredField[Floats]("weights")
    """(n, M, 3): each particle's barycentric coordinates in its cell."""
    poses = StoredField[Floats]("pose")
    """(n, 4, 4): the similarity transform from each subject's frame to the world frame."""
    velocities = StoredField[Floats]("velocity")
    """(n, 3, M): each particle's last step, in the world frame."""
    step_scales = StoredField[Floats]("step_scale")
    """(n, M): each particle's fraction of the full step. It is 0 for a pinned particle."""
    spacings = StoredField[Floats]("spacings")
    """(n, M): each particle's ideal distance from its neighbours, in its subject's units."""
    score_noise = StoredField[Floats]("stirs")
    """(n, modes): fixed standard normal values that perturb the subspace iteration."""

    # ContourConstraint
    curve_traversals = StoredField[Floats]("laps")
    """(n, R, 3): a `CurveTraversal` for each row of the shared `curve_ranges`."""

    # RegressionTerm
    covariates = StoredField[Floats]("lever")
    """(n,): the normalised covariate."""
    estimator_weights = StoredField[Floats]("estimators")
    """(n, 2): each subject's weights in the estimates of the intercept and of the slope."""
    person_indices = StoredField[Indices]("person")
    """(n,): the index of each subject's person in the cohort."""
    scan_counts = StoredField[Indices]("scans")
    """(n,): the number of scans of each subject's person."""
    predicted_offsets = StoredField[Floats]("expected")
    """(n, D, M): the offset from the mean that the regression predicts."""

    @classmethod
    def from_particle_system(cls, system: ParticleSystem) -> Self:
        """Return the state of one subject, which shares its memory with `system`."""
        subjects = cls({})
        subjects.cells = system.cells[None]
        subjects.weights = system.weights[None]
        subjects.poses = system.pose[None]
        subjects.velocities = system.velocity[None]
        subjects.step_scales = system.step_scale[None]
        subjects.spacings = system.spacings[None]
        return subjects

    def get_particle_system(self, row: int) -> ParticleSystem:
        """Return writable views of the arrays of the local subject `row`."""
        return ParticleSystem(
            self.cells[row],
            self.weights[row],
            self.poses[row],
            self.velocities[row],
            self.step_scales[row],
            self.spacings[row],
        )


class ParticleState:
    """A typed view of a `State`. Assignments to its fields modify that state."""

    __slots__ = ("shared", "subjects")

    def __init__(self, state: State) -> None:
        self.subjects = SubjectState(state.subjects)
        self.shared = SharedState(state.shared)

"""The solver's terms, settings and per-subject iteration, shared by `build` and `fit`."""

from collections.abc import Sequence

from shapekin.arrays import Floats
from shapekin.methods.particles.concavities import TriangleFans
from shapekin.methods.particles.domain import ParticleDomain
from shapekin.methods.particles.options import Options
from shapekin.methods.particles.prior import ShapePrior
from shapekin.methods.particles.relaxation import CORE_FRACTION, SolverSettings
from shapekin.methods.particles.reports import SQUARED_DISPLACEMENT
from shapekin.methods.particles.schedule import Phase
from shapekin.methods.particles.state import ParticleState, SharedState
from shapekin.methods.particles.terms.adaptive_sampling import AdaptiveSampling
from shapekin.methods.particles.terms.attributes import AttributeTerm
from shapekin.methods.particles.terms.base import Term
from shapekin.methods.particles.terms.contours import ContourConstraint
from shapekin.methods.particles.terms.landmarks import LandmarkConstraint
from shapekin.methods.particles.terms.regression import RegressionTerm
from shapekin.model.cohort import Subject
from shapekin.parallel.team import Team

_MAX_COARSE_COUNT = 128


def make_terms(
    typical: Subject, domains: Sequence[ParticleDomain], team: Team, options: Options
) -> list[Term]:
    """Return the enabled terms. Hooks run in this order, so later terms override earlier ones."""
    conditions = {
        LandmarkConstraint: options.landmarks != "off",
        ContourConstraint: any(part.kind == "contour" for part in typical.parts.values()),
        AttributeTerm: options.parse_field_weights() or options.landmark_distance,
        RegressionTerm: options.regress or options.person,
        AdaptiveSampling: options.curvature,
    }
    return [term(domains, team, options) for term, is_enabled in conditions.items() if is_enabled]


def relax_subject(
    state: ParticleState,
    row: int,
    domain: ParticleDomain,
    terms: Sequence[Term],
    prior: ShapePrior,
    settings: SolverSettings,
    counts: tuple[int, ...],
    report: Floats,
    scores: Floats,
) -> None:
    """Run one iteration for the local subject `row`, and fill its packed `report` and `scores`."""
    squared_displacement = 0.0
    for term in terms:
        prior = term.adjust_prior(state, row, prior)
    for term in terms if settings.walk_count else ():
        squared_displacement += term.move_constrained_particles(state, row, prior, counts)
    system = state.subjects.get_particle_system(row)
    domain.relax_particles(system, prior, settings, counts, report, scores)
    if squared_displacement:
        scores[SQUARED_DISPLACEMENT] += squared_displacement / sum(counts)


def choose_solver_settings(options: Options, phase: Phase, final_count: int) -> SolverSettings:
    """Return the settings for `phase`, in a run that ends with `final_count` particles."""
    if final_count <= _MAX_COARSE_COUNT:  # tangent planes are inaccurate at a large spacing
        walk_count, steps_per_walk = 3, 4
    elif phase.is_optimising:  # with one walk, a stiff prior undersamples a plate's sharp rim
        walk_count, steps_per_walk = 2, 3
    else:  # walks dominate the cost
        walk_count, steps_per_walk = 1, 7
    return SolverSettings(
        walk_count,
        steps_per_walk,
        is_adaptive=options.adaptive_steps,
        realigns=options.procrustes != "none",
        removes_scale=options.procrustes == "similarity",
        core_weight=CORE_FRACTION * options.consistency,
    )


def make_triangle_fans(shared: SharedState, options: Options) -> TriangleFans | None:
    """Return the mean's triangles, or None if concavities are not to be covered."""
    if options.cover_hollows and shared.mean_normals.any():
        return TriangleFans(shared.mean_positions.T, shared.mean_normals.T)
    return None

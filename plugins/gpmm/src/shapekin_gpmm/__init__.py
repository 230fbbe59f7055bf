from dataclasses import dataclass

import numpy as np

from shapekin import api

SHAPEKIN_API = 1  # the API version that this plugin is written for

KERNEL_WIDTHS = (1, 0.5, 0.25)  # as fractions of the shape's size
OUTLIER_DENSITY = 0.01  # relative to the peak of one template point's Gaussian
NORMAL_WEIGHT = 2.5  # the weight of normals in the matching cost
OVERRELAXATION = 1.6  # steps past the matched positions, to converge faster


@dataclass(frozen=True)
class Options:
    """Each field is a `--set` key. `least` and `most` are its minimum and maximum."""

    rank: int = api.option(160, "Number of Gaussian process basis functions.", least=4, most=512)
    stiffness: float = api.option(200.0, "Weight of the prior relative to the data.", least=1)
    iterations: int = api.option(20, "Iterations of matching and regression.", least=1)


def compute_basis(points: api.Floats, rank: int) -> api.Floats:
    """Return the Nyström basis (rank, P) at `points` (P, 3), so that kernel ≈ basis.T @ basis."""
    knots = api.farthest_points(points, rank)
    squared_distances = ((points[:, None] - points[knots]) ** 2).sum(axis=2)
    gaussians = sum(width**2 * np.exp(-squared_distances / width**2) for width in KERNEL_WIDTHS)
    kernel = 1 + points @ points[knots].T + gaussians
    eigenvalues, eigenvectors = np.linalg.eigh(kernel[knots])
    return ((kernel @ eigenvectors) / np.sqrt(eigenvalues.clip(1e-9))).T.astype(np.float32)


class GPMM(api.Method[Options]):
    """Gaussian-process morphable registration of a template, for surfaces and point clouds."""

    name = "gpmm"
    options_type = Options
    accepts = frozenset({"surface", "cloud"})

    def __init__(self, problem: api.Problem, options: Options) -> None:
        """Precompute what stays constant. A resumed run calls this again."""
        super().__init__(problem, options)
        self.team = problem.team
        self.template = api.Template(problem)  # P points of the typical subject, as (3, P)
        self.basis = compute_basis(self.template.points.T, options.rank)
        # One Gaussian mixture for each part of each subject on this rank.
        self.mixtures = self.team.map(
            lambda row: [samples.mixture() for samples in self.template.samples(row)]
        )

    def start(self, points: api.Floats | None) -> api.State:
        """Return the initial state. `points` is the previous method's result in a chain."""
        # "moves" (n, 3, P) is each subject's template displacement, and "done" counts iterations.
        return api.State(subjects={"moves": self.template.moves(points)}, shared={"done": 0})

    def step(self, state: api.State) -> api.Progress:
        """Run one iteration, and update `state` in place."""
        team, template, basis = self.team, self.template, self.basis
        displacements = state.subjects["moves"]
        state.shared["done"] += 1
        fraction = state.shared["done"] / self.options.iterations

        # The matching width decreases from 2 point spacings to 1/2.
        sigma = 2 * template.spacing / 4**fraction
        prior_precision = self.options.stiffness * sigma**2 * np.eye(len(basis))
        # team.sum adds over the whole cohort, including the subjects on other ranks.
        mean_displacement = team.sum(lambda rows: displacements[rows].sum(axis=0)) / team.total

        def update_subject(row: int) -> float:
            # Match: `mass` (P,) is the sample weight assigned to each template point,
            # and `pull` (3, P) is the weighted sum of the offsets to those samples.
            matches = api.part_sums(
                self.mixtures[row],
                template.parts,
                template.points + displacements[row],
                sigma,
                OUTLIER_DENSITY,
                template.normals,
                NORMAL_WEIGHT,
            )
            # Regress: fit the basis to the matches by weighted ridge regression about the mean.
            deviation = displacements[row] - mean_displacement
            weighted_targets = matches.mass * deviation + OVERRELAXATION * matches.pull
            weighted_basis = basis * np.sqrt(matches.mass, dtype=np.float32)
            precision = weighted_basis @ weighted_basis.T + prior_precision
            coefficients = np.linalg.solve(precision, basis @ weighted_targets.T)
            displacements[row] = mean_displacement + coefficients.T @ basis
            return matches.energy

        # team.map runs this rank's subjects on threads; team.gather collects all ranks' results.
        energies = team.gather(team.map(update_subject))
        return api.Progress(fraction, objective=float(np.mean(energies)))

    def result(self, state: api.State) -> api.Correspondence:
        """Deform the M requested points with the template, and project them onto each subject."""
        return api.Correspondence(self.template.land(state.subjects["moves"]))


@api.hookimpl
def shapekin_methods() -> list[type[GPMM]]:
    return [GPMM]

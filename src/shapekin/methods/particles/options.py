"""The particle method's options. None depends on units or on the cohort's size."""

from dataclasses import dataclass
from typing import Literal

from shapekin.plugins.options import option


@dataclass(frozen=True)
class Options:
    initial_weight: float = option(
        0.8, "Weight of correspondence in the iterations after each split.", least=0
    )
    weight: float = option(5.0, "Weight of correspondence relative to even sampling.", least=0)
    consistency: float = option(
        4.0, "How strongly neighbouring particles move together. 0: as published.", least=0
    )
    normals: float = option(
        0.8, "Length of the normals in the shape vector, in particle spacings.", least=0
    )
    free_attributes: bool = option(
        False, "Include normals and attributes in the modes, as published."
    )
    start_regularization: float = option(
        0.15, "Initial regularisation, as a fraction of the largest mode's variance.", least=1e-6
    )
    end_regularization: float = option(
        0.003, "Final regularisation, as a fraction of the largest mode's variance.", least=1e-6
    )
    modes: int = option(
        0,
        "Number of modes in the shape entropy. 0: chosen from the number of subjects.",
        least=0,
        most=256,
    )
    initial_points: int = option(64, "Minimum number of particles before splitting.", least=1)
    statistics_after: int = option(
        0, "Use shape statistics from this many particles on, and mean energy below.", least=0
    )
    multiscale: bool = option(False, "Optimise at every particle count from `statistics_after` on.")
    procrustes: Literal["similarity", "rigid", "none"] = option(
        "similarity", "How the shapes are aligned during the optimisation."
    )
    adaptive_steps: bool = option(True, "Shorten the steps of particles that oscillate.")
    cover_hollows: bool = option(
        True, "At the end, move a few particles into concavities that have none."
    )
    split_iterations: int = option(9, "Number of iterations after each split.", least=1, most=1e6)
    iterations: int = option(24, "Maximum number of optimisation iterations.", least=1, most=1e6)
    tolerance: float = option(
        0.002, "Stop when particles move less than this per iteration, in spacings.", least=0
    )
    landmarks: Literal["off", "seeds", "pinned"] = option(
        "off", "seeds: start from the landmarks. pinned: also keep a particle on each."
    )
    fields: str = option("", "Scalar fields that should correspond, as NAME:WEIGHT,NAME:WEIGHT.")
    landmark_distance: float = option(
        0.0, "Weight of the surface distance to each landmark, as an attribute.", least=0, most=100
    )
    curvature: float = option(
        0.0, "How strongly particle density increases with curvature.", least=0, most=10
    )
    geodesic: bool = option(False, "Find neighbours along the surface, not across narrow folds.")
    regress: str = option("", "A numeric covariate to regress out of the shape entropy.")
    person: str = option("", "A covariate that is the same for all scans of one person.")
    shared_walls: bool = option(False, "Where two parts touch, sample the shared surface once.")

    def __post_init__(self) -> None:
        self.parse_field_weights()

    @property
    def reads_landmarks(self) -> bool:
        return self.landmarks != "off" or self.landmark_distance > 0

    def parse_field_weights(self) -> dict[str, float]:
        """Return the nonzero weights in `fields`, by field name."""
        weights = {}
        for item in filter(str.strip, self.fields.split(",")):
            name, weight_text = item.rsplit(":", 1) if ":" in item else (item, "1")
            try:
                weights[name.strip()] = weight = float(weight_text)
            except ValueError:
                weight = -1
            if not (name.strip() and 0 <= weight <= 100):
                raise ValueError(
                    "each item of fields must be NAME or NAME:WEIGHT with a weight from 0 to 100, "
                    f"got {item!r}"
                )
        return {name: weight for name, weight in weights.items() if weight}

    def choose_mode_count(self, subject_count: int) -> int:
        """Return `modes` or its default, limited to the rank of the cohort.

        With more modes than the default, each subject would get its own and be unconstrained.
        """
        default_count = min(round(1.5 * subject_count**0.5), (subject_count + 1) // 3, 16)
        return max(min(self.modes or default_count, subject_count - 1), 1)

"""A minimal method for testing the host. The environment variable NUDGE injects a fault."""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np

from shapekin.geometry.sampling import scatter
from shapekin.model.correspondence import Correspondence
from shapekin.plugins.hooks import hookimpl
from shapekin.plugins.options import option
from shapekin.plugins.protocol import Method, Progress, State


@dataclass(frozen=True)
class Options:
    iterations: int = option(8, "Number of steps.", least=1)
    pull: float = option(0.3, "Fraction of the distance to the mean moved per step.")


class Nudge(Method):
    """Move the points towards their mean."""

    name = "nudge"
    options_type = Options

    def start(self, points):
        if points is None:
            typical = self.problem.cohort.typical.surface
            initial_points = typical.at(scatter(typical, sum(self.problem.counts.values())))
            points = [
                subject.surface.project(initial_points) for subject in self.problem.cohort.subjects
            ]
        return State({"points": np.array(points, order="F")}, {"step": 0, "gain": np.float32(0.9)})

    def step(self, state):
        team, points, shared = self.problem.team, state.subjects["points"], state.shared
        mean = team.sum(lambda rows: points[rows].sum(axis=0)) / team.total

        def move_subject(row):
            noise = self.problem.random(shared["step"], row).standard_normal(mean.shape)
            target = points[row] + self.options.pull * (mean - points[row]) + shared["gain"] * noise
            points[row] = self.problem.cohort.subjects[row].surface.project(target)

        team.map(move_subject)
        shared["step"] += 1
        shared["gain"] = shared["gain"] * 0.7
        fault = os.environ.get("NUDGE", "") if shared["step"] == 3 else ""
        if team.total - 1 in team.mine:
            inject_fault(fault, state)
        objective = np.nan if fault == "objective" else float(np.abs(mean).sum())
        return Progress(shared["step"] / self.options.iterations, objective)

    def result(self, state):
        points = state.subjects["points"]
        return Correspondence(points[:, 1:] if os.environ.get("NUDGE") == "result" else points)


class Second(Nudge):
    """The same method under another name, for testing chains."""

    name = "second"


def inject_fault(fault, state):
    if fault.startswith("SIG"):
        signal.raise_signal(signal.Signals[fault])
    elif fault == "nan":
        state.subjects["points"][-1, 0, 0] = np.nan
    elif fault == "rows":
        state.subjects["points"] = state.subjects["points"][1:]
    elif fault == "crash":
        raise ZeroDivisionError("injected fault")
    elif fault == "hang":
        time.sleep(60)


@hookimpl
def shapekin_methods():
    return [Nudge, Second]

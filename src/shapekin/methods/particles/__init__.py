"""Entropy particles (Cates et al. 2007), with a term that keeps neighbours together."""

from shapekin.methods.particles.method import Particles
from shapekin.plugins.hooks import hookimpl


@hookimpl
def shapekin_methods() -> list[type[Particles]]:
    return [Particles]

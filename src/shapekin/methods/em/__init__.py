"""Correspondence probabilities (Hufnagel et al. 2007), with smooth modes."""

from shapekin.methods.em.method import EM
from shapekin.plugins.hooks import hookimpl


@hookimpl
def shapekin_methods() -> list[type[EM]]:
    return [EM]

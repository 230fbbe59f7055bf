"""Groupwise dense registration of a template surface."""

from shapekin.methods.dense.method import Dense
from shapekin.plugins.hooks import hookimpl


@hookimpl
def shapekin_methods() -> list[type[Dense]]:
    return [Dense]

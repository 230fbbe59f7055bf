"""Correspondence by entropic optimal transport, as a plugin for shapekin."""

from shapekin.api import hookimpl
from shapekin_transport.method import Transport

SHAPEKIN_API = 1


@hookimpl
def shapekin_methods() -> list[type[Transport]]:
    return [Transport]

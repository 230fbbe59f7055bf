"""The conformance kit: inheritable tests that every correspondence method must pass."""

from shapekin.testing.conformance import Conformance

__all__ = ["Conformance"]

from shapekin.testing import Conformance


class TestDense(Conformance):
    method = "dense"

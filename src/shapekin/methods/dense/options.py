"""The dense method's options. All are independent of the length unit."""

from dataclasses import dataclass

from shapekin.plugins.options import option


@dataclass(frozen=True)
class Options:
    iterations: int = option(5, "The number of iterations at the fine level.", least=1, most=10_000)
    stiffness: float = option(1.0, "The factor on the elastic energy.", least=0.01, most=100)
    features: float = option(
        1.0, "The factor on the weight of matching normals.", least=0, most=100
    )

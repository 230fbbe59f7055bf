"""The EM method's options. All are independent of the length unit."""

from dataclasses import dataclass

from shapekin.plugins.options import option


@dataclass(frozen=True)
class Options:
    modes: int = option(32, "The maximum number of modes, before selection.", least=0, most=256)
    iterations: int = option(20, "The number of EM iterations.", least=1, most=100_000)
    sigma: float = option(0.5, "The final Gaussian width, in point spacings.", least=0.1, most=4)
    smooth: bool = option(True, "Keep the modes smooth. False is the published criterion.")
    area_weights: bool = option(True, "Weight each point by the area around it.")
    outliers: float = option(
        0.01, "The outlier density, as a fraction of a model point's peak density.", least=0, most=1
    )
    normals: float = option(2.5, "The weight of normals in the distance.", least=0, most=4)
    bic: bool = option(True, "Choose the number of modes by BIC.")
    start: str = option("", "The id of the subject to start from. By default, a typical one.")

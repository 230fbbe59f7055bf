"""Convert a project's keys to build settings, and classify each key by its level of support."""

from dataclasses import dataclass, field

from shapekin.io.shapeworks.document import (
    Document,
    StringMap,
    is_true,
    parse_floats,
    parse_integers,
)
from shapekin.io.shapeworks.legacy import CONVERTED_TAGS

_USED_KEYS = {
    *CONVERTED_TAGS, "number_of_particles", "procrustes", "procrustes_scaling",
    "procrustes_rotation_translation", "use_geodesic_distance", "geodesics_enabled",
    "use_landmarks", "use_geodesics_to_landmarks", "geodesics_to_landmarks_weight",
    "field_attributes", "use_fixed_subjects", "fixed_subjects_column", "fixed_subjects_choice",
    "fixed_landmarks", "adaptivity_strength", "shared_boundary_enabled", "shared_boundary",
}  # fmt: skip

_REPLACED_KEYS = {
    "initial_relative_weighting", "relative_weighting", "starting_regularization",
    "ending_regularization", "recompute_regularization_interval", "iterations_per_split",
    "optimization_iterations", "optimization_iterations_completed", "use_normals", "use_xyz",
    "normals_strength", "normal_weight", "procrustes_interval", "multiscale",
    "multiscale_particles", "use_shape_statistics_after", "use_shape_statistics_in_init",
    "geodesic_cache_multiplier", "geodesics_cache_size_multiplier", "geodesic_remesh_percent",
    "field_attribute_weights", "attribute_scales", "mesh_based_attributes", "mesh_ffc_mode",
    "narrow_band", "adaptivity_mode", "processing_mode", "pairwise_potential_type", "domain_type",
    "shared_boundary_weight", "transform_file", "optimize_output_prefix", "output_dir",
    "particle_format", "checkpointing_interval", "keep_checkpoints", "save_init_splits",
    "verbosity", "log_energy", "report_bad_particles", "normal_angle", "output_transform_file",
    "write_transform_files",
}  # fmt: skip

_REJECTED_KEYS = {
    "use_disentangled_ssm": "regress on time instead, with a row for each scan",
    "spheres_per_domain": "paint the regions instead",
    "distribution_cutting_plane": "give each input its own plane",
    "attributes_per_domain": "store the attributes in the meshes, and name them as fields",
}
"""Unsupported keys that would change the model if enabled, each with a suggested alternative."""

_USED_GROOM_KEYS = ("reflect", "reflect_column", "reflect_choice", "reflect_axis")


@dataclass
class Settings:
    """The build settings of a project.

    `points` is the particle count by domain, and `options` are those of the particle method.
    `refusals` are error messages that apply only if the project is optimised.
    """

    points: dict[str, int]
    align: str
    options: dict[str, object] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    keys_by_status: dict[str, list[str]] = field(default_factory=dict)
    """The project's keys by status: "used", "replaced" or "unsupported"."""


def read_settings(document: Document, is_xml: bool) -> Settings:
    """Convert the keys of `document` to build settings. Raise ValueError for an invalid value."""
    optimize, domains = document.sections.get("optimize", {}), document.domains
    counts = parse_integers(optimize.get("number_of_particles", "128"), "number_of_particles")
    if len(counts) == 1:
        counts *= len(domains)
    if len(counts) < len(domains):
        raise ValueError(f"number_of_particles has {len(counts)} counts for {len(domains)} domains")
    return Settings(
        dict(zip(domains, counts, strict=False)),
        _select_alignment(document, optimize, is_xml),
        _make_particle_options(document, optimize),
        [
            f"{key} would change the model, and is not supported; {advice}"
            for key, advice in _REJECTED_KEYS.items()
            if _is_true_or_nonzero(optimize.get(key, ""))
        ],
        _classify_keys(document, optimize),
    )


def _is_true_or_nonzero(text: str) -> bool:
    return is_true(text) or any(digit in text for digit in "123456789")


def _get_float(section: StringMap, key: str, default: float) -> float:
    return parse_floats(section[key], key)[0] if key in section else default


def _select_alignment(document: Document, optimize: StringMap, is_xml: bool) -> str:
    """Return the `align` value that corresponds to the Procrustes and grooming settings.

    An XML file has no `procrustes` flag, enables scaling by default, and lists groomed shapes.
    """
    if is_xml and "inputs" not in optimize:
        return "rigid"
    uses_procrustes = is_xml or is_true(optimize.get("procrustes", ""))
    uses_procrustes = uses_procrustes and _get_float(optimize, "procrustes_interval", 1) > 0
    if uses_procrustes and is_true(optimize.get("procrustes_scaling", str(is_xml))):
        return "similarity"
    if uses_procrustes and is_true(optimize.get("procrustes_rotation_translation", "true")):
        return "rigid"
    alignment_flags = [
        document.get_groom_settings(domain).get("alignment_enabled", "true")
        for domain in document.domains
    ]
    return "rigid" if not is_xml and any(map(is_true, alignment_flags)) else "none"


def _make_particle_options(document: Document, optimize: StringMap) -> dict[str, object]:
    """Return the options of the particle method that the section `optimize` enables."""

    def is_enabled(*keys: str) -> bool:
        return any(is_true(optimize.get(key, "")) for key in keys)

    fields = [name.replace("%20", " ") for name in optimize.get("field_attributes", "").split()]
    weights = parse_floats(optimize.get("field_attribute_weights", ""), "field_attribute_weights")
    weights += [1.0] * len(fields)
    has_contours = any(column.startswith("contour_") for column in document.columns)
    has_surfaces = any(column.startswith(("shape_", "mesh_")) for column in document.columns)
    has_regression = "explanatory_variable" in optimize
    options = {
        "geodesic": is_enabled("use_geodesic_distance", "geodesics_enabled"),
        "landmarks": is_enabled("use_landmarks") and "seeds",
        "landmark_distance": is_enabled("use_geodesics_to_landmarks")
        and _get_float(optimize, "geodesics_to_landmarks_weight", 1),
        # ShapeWorks' weights compensate for units. Fields are normalised here, so only 0 matters.
        "fields": ",".join(name for name, weight in zip(fields, weights, strict=False) if weight),
        "curvature": _get_float(optimize, "adaptivity_strength", 0),
        "regress": has_regression and "explanatory_variable",
        "person": has_regression
        and _get_float(optimize, "timepts_per_subject", 1) > 1
        and "person",
        "shared_walls": is_enabled("shared_boundary_enabled", "shared_boundary")
        or (has_contours and has_surfaces),
    }
    return {name: value for name, value in options.items() if value}


def _classify_keys(document: Document, optimize: StringMap) -> dict[str, list[str]]:
    keys_by_status: dict[str, list[str]] = {"used": [], "replaced": [], "unsupported": []}
    for key, value in optimize.items():
        is_used = key in _USED_KEYS or (key in _REJECTED_KEYS and not _is_true_or_nonzero(value))
        status = "used" if is_used else "replaced" if key in _REPLACED_KEYS else "unsupported"
        keys_by_status[status].append(key)
    for key in dict.fromkeys(key for section in document.groom.values() for key in section):
        is_used = key in (*_USED_GROOM_KEYS, "alignment_enabled")
        keys_by_status["used" if is_used else "replaced"].append(f"groom.{key}")
    unsupported_sections = ("studio", "analysis", "deepssm")
    keys_by_status["unsupported"] += [
        f"{name}.*" for name in unsupported_sections if document.sections.get(name)
    ]
    return keys_by_status

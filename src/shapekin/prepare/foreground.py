"""Classify a volume by its voxel values, and extract its foreground."""

from dataclasses import dataclass, replace

import numpy as np

from shapekin.arrays import Array, Mask
from shapekin.errors import AbsentLabelError, InputError

_MAX_LISTED_LABELS = 40
_MAX_RESCALING_ERROR = 0.25
"""How far a label may move from its integer when a program stores it with a scale factor."""
_MAX_UNDERSHOOT = 0.35
"""How far spline interpolation goes below 0, as a fraction of the largest value."""


@dataclass(frozen=True, eq=False)
class Foreground:
    """The bounding box of a volume's foreground, which starts at the voxel index `corner`.

    `values` is either a mask, or a continuous field that is positive inside.
    """

    values: Array
    corner: tuple[int, ...]
    touches_edge: bool
    is_interpolated: bool = False


def extract_foreground(voxels: Array, label: str | None) -> Foreground:
    """Crop a mask, label map, probability map or signed distance image of either sign.

    `label` selects the foreground of a label map: "12", "1,2" or "all".
    """
    minimum, maximum = voxels.min(), voxels.max()
    if np.isnan(minimum) and _has_nan_background(voxels):
        return extract_foreground(np.where(np.isnan(voxels), 0, voxels), label)
    if not (np.isfinite(minimum) and np.isfinite(maximum)):
        raise InputError("the image has NaN or infinite voxels; expected finite values")
    if minimum == maximum == 0:
        raise InputError("the image is empty: every voxel is 0")
    if voxels.dtype.kind == "f" and maximum > 0.5 and _is_near_integers(voxels):
        voxels, minimum, maximum = np.rint(voxels), np.rint(minimum), np.rint(maximum)
    may_be_interpolated = maximum >= 1.5 and minimum > -_MAX_UNDERSHOOT * maximum
    if may_be_interpolated and (foreground := _extract_interpolated(voxels, label, maximum)):
        return foreground
    if maximum < 0:
        raise InputError(
            f"the image never changes sign (maximum {maximum:g}), so it has no zero level set"
        )
    if minimum < 0:
        if _is_resampled_mask(voxels, minimum, maximum):
            return _crop_foreground(voxels - np.float32(0.5))
        has_explicit_label = label is not None and _parse_label(label)
        if (
            has_explicit_label or _may_have_negative_labels(voxels, minimum, maximum)
        ) and _is_integer_valued(voxels):
            return _select_labels(voxels, label)
        if maximum > 0 and not np.median(_get_corner_voxels(voxels)):
            raise InputError(
                f"the image has background 0 and values from {minimum:g} to {maximum:g}, so it is "
                "neither a signed distance nor a label map; set the values to ignore to 0"
            )
        return _extract_from_signed_distance(voxels)
    if voxels.dtype.kind == "f":
        box = _compute_bounding_box(voxels != 0)
        if np.abs(voxels[box] - np.rint(voxels[box])).max() > 1e-3:
            if ((voxels[box] == 0) | (voxels[box] == maximum)).all():  # a scaled mask
                return _crop_foreground(voxels != 0)
            if maximum > 1.001 and not _is_resampled_mask(voxels, minimum, maximum):
                raise InputError(_format_intensity_error(minimum, maximum))
            # The remaining case is a probability map.
            return _crop_foreground(voxels - np.float32(0.5), "no voxel is above 0.5")
        voxels = np.rint(voxels)
    return _select_labels(voxels, label)


def _is_near_integers(voxels: Array) -> bool:
    # The sample rejects most other images, without a pass over all voxels.
    return all(
        np.abs(values - np.rint(values)).max() < _MAX_RESCALING_ERROR
        for values in (voxels[::4, ::4], voxels)
    )


def _extract_interpolated(voxels: Array, label: str | None, maximum: float) -> Foreground | None:
    """Return the foreground of a resampled mask or label map, or None for any other image."""
    from shapekin.prepare.interpolated_labels import Plateaus, has_ramps

    if np.median(np.abs(_get_corner_voxels(voxels))) > 0.01 * maximum:
        return None
    if _is_integer_valued(voxels) and not (maximum > 5 and has_ramps(voxels, maximum)):
        return None
    box = _compute_bounding_box(np.abs(voxels) > 0.1, padding=3)
    plateaus = Plateaus(voxels[box])
    if not (labels := plateaus.find_labels()):
        return None
    requested_labels = (None if label is None else _parse_label(label)) or labels
    if (label is None and len(labels) > 1) or not set(requested_labels) & set(labels):
        raise InputError(
            "the image was resampled with interpolation, and has regions with the labels "
            f"{_format_labels(np.array(labels))}; select among them with --label, or resample the "
            "original with nearest-neighbour interpolation"
        )
    if len(labels) == 1:
        foreground = _crop_foreground(voxels - np.float32(labels[0] / 2))
    else:
        mask = np.zeros_like(voxels, bool)
        mask[box] = plateaus.extract_labels(requested_labels)
        foreground = _crop_foreground(mask)
    return replace(foreground, is_interpolated=True)


def _get_corner_voxels(voxels: Array) -> Array:
    return voxels[np.ix_(*[[0, -1]] * 3)]


def _is_integer_valued(voxels: Array) -> bool:
    return voxels.dtype.kind != "f" or bool((voxels == np.rint(voxels)).all())


def _may_have_negative_labels(voxels: Array, minimum: float, maximum: float) -> bool:
    """Return whether `voxels`, which include negative values, can be a label map.

    A signed distance image is non-zero at its corners, and has several values of each sign.
    """
    if maximum == 0:
        return False
    is_intermediate = (voxels > minimum) & (voxels < maximum)
    if not is_intermediate.any():  # a mask of one negative and one positive value
        return False
    has_intermediates_of_both_signs = (is_intermediate & (voxels < 0)).any() and (
        is_intermediate & (voxels > 0)
    ).any()
    return not (has_intermediates_of_both_signs and np.median(_get_corner_voxels(voxels)))


def find_absent_labels(voxels: Array, label: str | None) -> list[int]:
    """Return the members of a union such as "1,2" that no voxel has."""
    members = (_parse_label(label) if label else None) or []
    return [number for number in members if len(members) > 1 and not _has_value(voxels, number)]


def _has_value(voxels: Array, number: int) -> bool:
    tolerance = _MAX_RESCALING_ERROR
    is_float = voxels.dtype.kind == "f"
    return bool((np.abs(voxels - number) < tolerance if is_float else voxels == number).any())


def _has_nan_background(voxels: Array) -> bool:
    return bool(
        np.isnan(_get_corner_voxels(voxels)).any() and (voxels > 0).any() and not (voxels < 0).any()
    )


def _is_resampled_mask(voxels: Array, minimum: float, maximum: float) -> bool:
    """Detect an interpolated mask, which may overshoot [0, 1] but is near 0 at its corners."""
    return bool(
        minimum > -0.5
        and 0.5 < maximum < 1.5
        and np.median(np.abs(_get_corner_voxels(voxels))) < 0.01
    )


def _parse_label(label: str) -> list[int] | None:
    """Return the labels in a string such as "12" or "1,2", or None for "all"."""
    if label.strip().lower() == "all":
        return None
    try:
        numbers = [float(token) for token in label.replace(",", " ").replace(";", " ").split()]
    except ValueError:
        numbers = []
    if not numbers or not all(number.is_integer() for number in numbers):
        raise InputError(
            f"label must be an integer (12), a union (1,2) or all, got {label!r}; "
            "only a 3D Slicer segmentation (.seg.nrrd) has named segments"
        )
    return [int(number) for number in numbers]


def _select_labels(voxels: Array, label: str | None) -> Foreground:
    requested_labels = None if label is None else _parse_label(label)
    if requested_labels is not None:
        mask = np.zeros_like(voxels, bool)
        for number in requested_labels:
            mask |= voxels == number
        if not mask.any():
            raise AbsentLabelError(
                f"the image has no label {label}; its labels are {_format_labels(voxels)}"
            )
        return _crop_foreground(mask)
    mask = voxels != 0
    if label is not None and voxels.min() < 0:
        raise InputError(
            f"the image has negative labels ({_format_labels(voxels)}), which often mark voxels "
            "to ignore; instead of all, list the foreground labels, such as 1,2"
        )
    if label is None and np.count_nonzero(voxels == voxels.max()) != np.count_nonzero(mask):
        raise InputError(
            f"the image has several labels ({_format_labels(voxels)}); select the foreground with "
            "--label or a `label` column: an integer, a union such as 1,2, or all"
        )
    return _crop_foreground(mask, "the image is empty: every voxel is 0")


def _format_labels(voxels: Array) -> str:
    labels = [f"{number:.0f}" for number in np.unique(voxels[voxels != 0])]
    omitted_count = len(labels) - _MAX_LISTED_LABELS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(labels[:_MAX_LISTED_LABELS]) + suffix


def _extract_from_signed_distance(voxels: Array) -> Foreground:
    field = voxels.astype(np.float32)
    # The majority sign of the corner voxels is the outside.
    if np.count_nonzero(_get_corner_voxels(field) >= 0) > 4:
        field *= -1
    minimum, maximum = field.min(), field.max()
    if minimum <= 0 < maximum and ((field == minimum) | (field == maximum)).all():
        return _crop_foreground(field > 0)
    if _is_intensity_image(field, float(maximum - minimum)):
        raise InputError(_format_intensity_error(voxels.min(), voxels.max()))
    return _crop_foreground(field if minimum < 0 else field > 0)


def _is_intensity_image(field: Array, value_range: float) -> bool:
    """Distinguish intensities, which are noisy or discontinuous integers, from distances."""
    rows = np.moveaxis(field, int(np.argmax(field.shape)), 2)[::2, ::2]
    if np.diff(rows > 0).mean() > 0.25:
        return True
    is_wide_integer_range = value_range > 64 and (rows == np.rint(rows)).all()
    return bool(is_wide_integer_range and np.abs(np.diff(rows)).max() > 0.2 * value_range)


def _format_intensity_error(minimum: float, maximum: float) -> str:
    return (
        f"the voxel values, {minimum:g} to {maximum:g}, appear to be scan intensities; expected a "
        "mask, label map or signed distance image; if it is a label map, resample the original "
        "with nearest-neighbour interpolation"
    )


def _crop_foreground(values: Array, empty_message: str = "the foreground is empty") -> Foreground:
    mask = values if values.dtype == bool else values > 0
    if not mask.any():
        raise InputError(empty_message)
    box = _compute_bounding_box(mask)
    cropped = mask[box]
    touches_edge = any(
        np.moveaxis(cropped, axis, 0)[end].any() for axis in range(3) for end in (0, -1)
    )
    if touches_edge and _is_inverted_mask(mask):
        raise InputError(
            "the foreground covers the image's entire border, so the mask is probably inverted; "
            "give the foreground value with --label, even if it is 0"
        )
    return Foreground(values[box], tuple(axis_slice.start for axis_slice in box), touches_edge)


def _is_inverted_mask(mask: Mask) -> bool:
    """Return whether `mask` covers the image's entire border but not the entire image."""
    borders = (np.moveaxis(mask, axis, 0)[[0, -1]] for axis in range(3) if mask.shape[axis] > 1)
    return all(border.all() for border in borders) and not mask.all()


def _compute_bounding_box(mask: Mask, padding: int = 1) -> tuple[slice, ...]:
    """Return the bounding box of `mask`, with `padding` voxels within the bounds of the array."""
    axis_slices: list[slice] = []
    for other_axes in ((1, 2), (0, 2), (0, 1)):
        occupied = np.flatnonzero(mask[tuple(axis_slices)].any(axis=other_axes))
        axis_slices.append(
            slice(max(int(occupied[0]) - padding, 0), int(occupied[-1]) + 1 + padding)
        )
    return tuple(axis_slices)

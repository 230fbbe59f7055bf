"""Lossless serialization of nested values to JSON and one byte buffer, without pickle.

All arrays share one buffer, because HDF5's overhead per dataset exceeds the time to write a small
mesh.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shapekin.arrays import Array


class Serializer:
    """`serialize` returns a value's JSON form, and appends its arrays to `get_buffer()`.

    A dataclass raises TypeError unless `allow_dataclasses` is true.
    """

    def __init__(self, *, allow_dataclasses: bool = True) -> None:
        self._allow_dataclasses = allow_dataclasses
        self._chunks: list[Array] = [np.empty(0, np.uint8)]
        self.size = 0

    def serialize(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return self._serialize_array(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Mapping):
            return [
                "dict",
                [[self.serialize(key), self.serialize(item)] for key, item in value.items()],
            ]
        if type(value) in (list, tuple):
            return [type(value).__name__, [self.serialize(item) for item in value]]
        if self._allow_dataclasses and dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return ["class", type(value).__name__, self.serialize(fields)]
        raise TypeError(f"a {type(value).__name__} cannot be serialized")

    def get_buffer(self) -> Array:
        return np.concatenate(self._chunks)

    def _serialize_array(self, value: Array | np.generic) -> list[Any]:
        array = np.asarray(value)
        if array.dtype.kind in "OV":
            raise TypeError(f"an array of {array.dtype} cannot be serialized")
        # Preserve the memory layout, because it can determine the order of summation.
        axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        stored = array if array.flags.c_contiguous else array.transpose(axes)
        order = [] if stored is array else np.argsort(axes).tolist()
        self._chunks.append(stored.ravel().view(np.uint8))
        start, self.size = self.size, self.size + array.nbytes
        kind = "array" if isinstance(value, np.ndarray) else "number"
        return [kind, array.dtype.str, stored.shape, order, start]


def deserialize_value(serialized: Any, buffer: Array, classes: Iterable[type] = ()) -> Any:
    """Invert `Serializer.serialize`. Only the dataclasses in `classes` can be instantiated."""
    classes_by_name = {kind.__name__: kind for kind in classes}

    def decode_item(item: Any) -> Any:
        match item:
            case ["dict", pairs]:
                return {decode_item(key): decode_item(value) for key, value in pairs}
            case ["list" | "tuple" as kind, items]:
                return (list if kind == "list" else tuple)(map(decode_item, items))
            case ["class", name, fields]:
                return classes_by_name[name](**decode_item(fields))
            case [kind, dtype, shape, order, start]:
                count = int(np.prod(shape))
                array = np.frombuffer(buffer, dtype, count, start).reshape(shape).copy()
                return array[()] if kind == "number" else array.transpose(order) if order else array
        return item

    return decode_item(serialized)

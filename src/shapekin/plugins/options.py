"""Method options: declared as a frozen dataclass, and parsed, validated and listed by the host."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

from shapekin.errors import InputError, PluginError

_BOOLEAN_VALUES = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEAN_VALUES |= {"false": False, "no": False, "off": False, "0": False}


def option[Value](
    default: Value, help: str, *, least: float = -math.inf, most: float = math.inf
) -> Value:
    """Declare a field of an options dataclass: a bool, int, float, str or Literal of strings.

    `least` and `most` are the inclusive minimum and maximum of a numeric option.
    """
    return dataclasses.field(default=default, metadata={"help": help, "range": (least, most)})


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown `word`: its closest match in `known`, or else all of `known`."""
    known = list(known)
    matches = difflib.get_close_matches(word.lower(), known, 1)
    return (
        f"did you mean {matches[0]}?" if matches else f"choose from: {', '.join(known) or 'none'}"
    )


def make_options(options_type: type, method_name: str, settings: Mapping[str, object]) -> Any:
    """Return an `options_type` with `settings`, whose values may be typed or strings."""
    fields = {field.name: field for field in dataclasses.fields(options_type)}
    type_hints, values = get_type_hints(options_type), {}
    for key, raw_value in settings.items():
        if key not in fields:
            raise InputError(f"{method_name} has no option {key!r}; {did_you_mean(key, fields)}")
        values[key] = value = _convert_value(raw_value, type_hints[key], f"{method_name}.{key}")
        minimum, maximum = fields[key].metadata.get("range", (-math.inf, math.inf))
        if type_hints[key] in (int, float) and not (
            math.isfinite(value) and minimum <= value <= maximum
        ):
            raise InputError(
                f"{method_name}.{key} must be from {minimum:g} to {maximum:g}, got {raw_value}"
            )
    try:
        return options_type(**values)
    except ValueError as error:  # raised by options_type.__post_init__
        raise InputError(f"{method_name}: {error}") from None


def check_options_type(options_type: Any, method_name: str) -> None:
    """Raise PluginError unless every option can be parsed from a string and stored in a model."""
    if not (isinstance(options_type, type) and dataclasses.is_dataclass(options_type)):
        raise PluginError(f"{method_name}.options_type must be a dataclass, got {options_type!r}")
    type_hints = get_type_hints(options_type)
    for field in dataclasses.fields(options_type):
        if field.default is dataclasses.MISSING:
            raise PluginError(f"the option {method_name}.{field.name} has no default")
        value_type, choices = type_hints[field.name], _get_choices(type_hints[field.name])
        if value_type not in (bool, int, float, str) and {type(choice) for choice in choices} != {
            str
        }:
            raise PluginError(
                f"the option {method_name}.{field.name} must be a bool, int, float, str "
                f"or Literal of strings, got {value_type}"
            )


def describe_options(options_type: type) -> list[tuple[str, str, str]]:
    """Return (name, default, help text) for each option."""
    type_hints = get_type_hints(options_type)
    return [
        (
            field.name,
            str(field.default).lower() if type_hints[field.name] is bool else str(field.default),
            field.metadata.get("help", "")
            + (
                f" [{'|'.join(choices)}]"
                if (choices := _get_choices(type_hints[field.name]))
                else ""
            ),
        )
        for field in dataclasses.fields(options_type)
    ]


def _get_choices(value_type: Any) -> tuple[str, ...]:
    return get_args(value_type) if get_origin(value_type) is Literal else ()


def _convert_value(raw_value: Any, value_type: Any, name: str) -> Any:
    if choices := _get_choices(value_type):
        if raw_value not in choices:
            raise InputError(
                f"{name} cannot be {raw_value!r}; {did_you_mean(str(raw_value), choices)}"
            )
        return raw_value
    try:
        if value_type is bool:
            return _BOOLEAN_VALUES[str(raw_value).strip().lower()]
        if value_type is int and isinstance(raw_value, numbers.Real) and raw_value % 1:
            raise ValueError
        return value_type(raw_value)
    except KeyError, OverflowError, TypeError, ValueError:
        expected = {bool: "true or false", int: "an integer"}.get(value_type, "a number")
        raise InputError(f"{name} must be {expected}, got {raw_value!r}") from None

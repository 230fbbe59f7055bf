"""Exceptions that the command line reports as a message, without a traceback."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral

_MAX_LISTED_ERRORS = 10


class ShapekinError(Exception):
    """Base class of errors whose message is sufficient without a traceback."""

    exit_status = 1


class InputError(ShapekinError, ValueError):
    """A file, array or option is invalid. The message names it and the cause."""

    exit_status = 2


class AbsentLabelError(InputError):
    """A label map has no voxel of a part, which `fit --partial` can predict instead."""


class PluginError(ShapekinError):
    """A plugin cannot be loaded, or violated the method protocol."""


class SubjectErrors(InputError, PluginError):
    """A method failed on some subjects. Every rank raises it, so that the host can skip them."""

    def __init__(self, messages: Mapping[str, str]) -> None:
        super().__init__(messages)
        self.messages = dict(messages)
        """By subject id."""

    def __str__(self) -> str:
        return format_errors(list(self.messages.values()))


class Stopped(ShapekinError):
    """A signal or the time limit interrupted the run. Repeating the call resumes it."""

    exit_status = 75


type Outcome[Value] = Value | InputError


def capture_error[Value, **Arguments](
    function: Callable[Arguments, Value], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> Outcome[Value]:
    """Return the result of `function`, or the InputError that it raises."""
    try:
        return function(*arguments, **keywords)
    except InputError as error:
        return InputError(str(error))  # the original's traceback would keep the meshes in memory


def format_errors(errors: Sequence[InputError | str]) -> str:
    """Return the first few of `errors`, one on each line, and the number omitted."""
    lines = [str(error) for error in errors[:_MAX_LISTED_ERRORS]]
    if len(errors) > _MAX_LISTED_ERRORS:
        lines.append(f"and {len(errors) - _MAX_LISTED_ERRORS} more")
    return "\n  ".join(lines)


def check_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> None:
    """Raise InputError unless `value` is an integer from `minimum` to `maximum`, inclusive."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= (maximum or int(value)):
        bounds = f"from {minimum} to {maximum:,}" if maximum else f"of at least {minimum}"
        raise InputError(f"{name} must be an integer {bounds}, got {value!r}")


def format_list(items: Sequence[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `items` with commas, and append the number omitted."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix

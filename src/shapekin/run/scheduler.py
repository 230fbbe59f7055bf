"""Scheduling of checkpoints and stops."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shapekin.errors import Stopped

_DEFAULT_INTERVAL = 30.0
_MAX_INTERVAL = 600.0
_WORK_TO_SAVE_RATIO = 100
"""Seconds of work for each second of saving."""
_DISK_BYTES_PER_SECOND = 2.5e8
"""The assumed write throughput."""


class CheckpointScheduler:
    """Decides when to write a checkpoint and when to stop.

    A checkpoint is due every `interval` seconds; by default the interval adapts, so that saving
    takes at most about 1% of the time. The run stops after `time_limit` seconds, or once a signal
    name is appended to `signals`.
    """

    def __init__(
        self,
        interval: float | None = None,
        time_limit: float | None = None,
        signals: Sequence[str] = (),
    ) -> None:
        start_time = time.monotonic()
        self._start_time, self._interval, self._signals = start_time, interval, signals
        self._deadline = math.inf if time_limit is None else start_time + time_limit
        self._next_save_time = start_time + (_DEFAULT_INTERVAL if interval is None else interval)
        self.has_progressed = False
        """The time limit applies only after progress, so that repeated runs always finish."""
        self.total_save_seconds = 0.0

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    @property
    def stop_reason(self) -> str:
        """The signal's name or "the time limit"; empty if no stop is requested."""
        if self._signals:
            return self._signals[0]
        return "the time limit" if self.has_progressed and time.monotonic() > self._deadline else ""

    @property
    def byte_budget(self) -> float:
        """The cumulative byte budget for saving subjects. The others are cheap to recompute."""
        if self._interval is not None or self.stop_reason:
            return math.inf
        return (time.monotonic() - self._start_time) * _DISK_BYTES_PER_SECOND / _WORK_TO_SAVE_RATIO

    def raise_if_stopping(self) -> None:
        """Raise Stopped if a signal was received or the time limit has passed."""
        if reason := self.stop_reason:
            raise make_stop_error(reason)

    @contextmanager
    def track_save(self) -> Iterator[None]:
        """Measure the duration of a save, and schedule the next one."""
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        self.total_save_seconds += end_time - start_time
        adaptive_interval = min(
            max(_DEFAULT_INTERVAL, _WORK_TO_SAVE_RATIO * (end_time - start_time)), _MAX_INTERVAL
        )
        self._next_save_time = end_time + (
            adaptive_interval if self._interval is None else self._interval
        )


def make_stop_error(reason: str) -> Stopped:
    return Stopped(f"stopped by {reason}; progress is saved, repeat the command to resume")

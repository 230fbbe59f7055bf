"""Progress reporting on standard error: a bar on a terminal, plain lines otherwise."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

_LOG_INTERVAL = 30.0  # seconds

_ProgressCallback = Callable[[float, str], None]


class Reporter:
    """Tracks the stage and progress of a run in `status`, and prints them if `is_enabled`."""

    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.status: dict[str, Any] = {"stage": "starting", "progress": 0.0}

    def log(self, text: str) -> None:
        if self.is_enabled:
            print(text, file=sys.stderr, flush=True)

    def log_notes(self, ids: Iterable[str], notes: Iterable[Sequence[str]]) -> None:
        """Log one line for each subject that has notes."""
        for subject_id, subject_notes in zip(ids, notes, strict=True):
            if subject_notes:
                self.log(f"{subject_id}: {'; '.join(subject_notes)}")

    @contextmanager
    def track_stage(self, stage: str) -> Iterator[Callable[..., None]]:
        """Yield report_progress(fraction, detail=""), where `fraction` runs from 0 to 1."""
        start_time = time.monotonic()
        self.status = status = {"stage": stage, "progress": 0.0}
        is_terminal = self.is_enabled and sys.stderr.isatty()
        log_progress = self._make_log_callback(stage)
        display = _open_progress_bar(stage) if is_terminal else nullcontext(log_progress)
        with display as show_progress:

            def report_progress(fraction: float, detail: str = "") -> None:
                status["progress"] = float(fraction)
                show_progress(fraction, detail)

            yield report_progress
        self.log(f"{stage}: done in {time.monotonic() - start_time:.2f} s")

    def _make_log_callback(self, stage: str) -> _ProgressCallback:
        start_time = last_log_time = time.monotonic()

        def show_progress(fraction: float, detail: str) -> None:
            nonlocal last_log_time
            if time.monotonic() - last_log_time > _LOG_INTERVAL:
                last_log_time = time.monotonic()
                line = f"{stage}: {fraction:.0%} after {last_log_time - start_time:.0f} s"
                self.log(f"{line}, {detail}" if detail else line)

        return show_progress


@contextmanager
def _open_progress_bar(stage: str) -> Iterator[_ProgressCallback]:
    from tqdm import tqdm

    bar_format = "{desc}: {percentage:3.0f}% |{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1000, desc=stage, bar_format=bar_format, leave=False) as bar:

        def show_progress(fraction: float, detail: str) -> None:
            bar.set_postfix_str(detail, refresh=False)
            bar.update(int(1000 * fraction) - bar.n)

        yield show_progress

"""Checkpoints of a method's state, which can be loaded with a different number of ranks.

Each rank writes its subjects' rows to chunk files. The root then writes the shared values and the
list of chunks; that file commits the checkpoint.
"""

import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapekin.parallel.partition import partition_range
from shapekin.parallel.team import Team
from shapekin.plugins.protocol import State
from shapekin.run.work_directory import CHUNK_BYTES, WorkDirectory


@dataclass(eq=False)
class ChainState:
    """The progress of a chain of methods. `traces` has an entry for each started method."""

    traces: dict[str, list[float]] = field(default_factory=dict)
    fraction: float = 0.0
    state: State | None = None


class Checkpoints:
    """Stores the latest checkpoint, and the previous one as a fallback.

    `key` is the digest of all inputs of the states. Checkpoints with another key are ignored.
    """

    def __init__(self, work_directory: WorkDirectory, team: Team, key: str) -> None:
        self._work_directory, self._team, self._key = work_directory, team, key
        self._sequence_number, self._previous_files = 0, list[str]()

    def save(self, chain_state: ChainState) -> None:
        """Write a checkpoint of `chain_state`. Collective: every rank must call it."""
        state, local_subjects = chain_state.state, self._team.mine
        assert state is not None
        self._sequence_number += 1
        byte_count = sum(array.nbytes for array in state.subjects.values())
        chunks, contents = [], {}
        chunk_count = min(byte_count // CHUNK_BYTES + 1, len(local_subjects))
        offset = local_subjects.start
        for rows in partition_range(len(local_subjects), chunk_count):
            name = f"rows-{self._sequence_number:08}-{secrets.token_hex(6)}.h5"
            chunk_arrays = {
                key: array[rows.start : rows.stop] for key, array in state.subjects.items()
            }
            contents[name] = {"subjects": chunk_arrays}
            chunks.append((name, offset + rows.start, offset + rows.stop))
        self._work_directory.write_files(contents)
        chunks = self._team.gather(chunks)
        name = f"checkpoint-{self._sequence_number:08}.h5"
        files = [name, *(chunk[0] for chunk in chunks)]

        def commit_checkpoint() -> None:
            traces = {method: np.array(trace) for method, trace in chain_state.traces.items()}
            values = {"traces": traces, "fraction": chain_state.fraction, "shared": state.shared}
            self._work_directory.write_files({name: {self._key: {**values, "pieces": chunks}}})
            self._work_directory.remove_files(
                "checkpoint-*.h5", "rows-*.h5", keep=files + self._previous_files
            )

        self._team.ranks.run_on_root(commit_checkpoint)
        self._previous_files = files

    def load(self) -> ChainState:
        """Return the latest checkpoint that is intact on every rank, or else the initial state."""
        ranks = self._team.ranks
        for name in reversed(
            ranks.run_on_root(lambda: self._work_directory.list_files("checkpoint-*.h5"))
        ):
            values = ranks.run_on_root(lambda: self._work_directory.read_file(name)).get(self._key)  # noqa: B023
            subjects = self._read_local_rows(values["pieces"]) if values else None
            if all(ranks.allgather(subjects is not None)) and values and subjects is not None:
                self._sequence_number = int(name.removeprefix("checkpoint-").removesuffix(".h5"))
                self._previous_files = [name, *(chunk[0] for chunk in values["pieces"])]
                traces = {method: trace.tolist() for method, trace in values["traces"].items()}
                return ChainState(traces, values["fraction"], State(subjects, values["shared"]))
        return ChainState()

    def _read_local_rows(self, chunks: list[tuple[str, int, int]]) -> dict[str, Any] | None:
        """Read this rank's rows from `chunks`, each (file name, start, stop).

        Return None if a required chunk is missing or damaged.
        """
        local_subjects, arrays = self._team.mine, {}
        for name, start, stop in chunks:
            overlap_start = max(start, local_subjects.start)
            overlap_stop = min(stop, local_subjects.stop)
            if overlap_start < overlap_stop:
                if not (values := self._work_directory.read_file(name)):
                    return None
                for key, rows in values["subjects"].items():
                    if key not in arrays:
                        arrays[key] = np.empty_like(
                            rows, shape=(len(local_subjects), *rows.shape[1:])
                        )
                    offset = local_subjects.start
                    overlap = rows[overlap_start - start : overlap_stop - start]
                    arrays[key][overlap_start - offset : overlap_stop - offset] = overlap
        return arrays

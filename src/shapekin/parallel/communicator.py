"""Collective operations among the processes of a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shapekin.parallel.partition import partition_range


class Communicator:
    """A communicator of one rank. `run.mpi.MpiCommunicator` extends it to several."""

    rank, size = 0, 1

    @property
    def is_root(self) -> bool:
        """Whether this is rank 0, which writes the shared files."""
        return self.rank == 0

    def get_partition[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's contiguous slice of `items`."""
        indices = partition_range(len(items), self.size)[self.rank]
        return items[indices.start : indices.stop]

    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        """Send `outgoing[r]` to rank r, and return the value received from each rank."""
        return list(outgoing)

    def allgather[Value](self, value: Value) -> list[Value]:
        """Return every rank's `value`, in rank order."""
        return self.alltoall([value] * self.size)

    def gather_to_root[Value](self, values: Sequence[Value]) -> list[Value]:
        """Return all ranks' `values`, concatenated, on the root, and an empty list elsewhere."""
        received = self.alltoall([values] + [()] * (self.size - 1))
        return [value for values in received for value in values]

    def run_on_root[Result](self, work: Callable[[], Result]) -> Result:
        """Call work() on the root, and broadcast its result."""
        return self.allgather(work() if self.is_root else None)[0]  # type: ignore[return-value]

    def run_on_all[Result](self, work: Callable[[], Result | None]) -> Result:
        """Call work() on every rank. Return the root's result, or raise any rank's exception."""
        return work()  # type: ignore[return-value]

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise an exception on all ranks if the block raises it on any."""
        yield

    def shrink(self, count: int) -> None:
        """Continue with at most the first `count` ranks. The others wait for the result."""

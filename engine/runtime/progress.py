"""Progress reporting, logging and cancellation for long jobs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from .errors import CanceledError

Item = TypeVar("Item")


def _discard_value(_: object) -> None:
    pass


@dataclass(frozen=True)
class Progress:
    """The callbacks of a job. `check_canceled`, `update` and `track` raise `CanceledError` after a cancellation."""

    on_progress: Callable[[float], None] = _discard_value
    is_canceled: Callable[[], bool] = lambda: False
    log: Callable[[str], None] = _discard_value
    warn: Callable[[str], None] = _discard_value

    def check_canceled(self) -> None:
        if self.is_canceled():
            raise CanceledError

    def update(self, fraction: float) -> None:
        self.check_canceled()
        self.on_progress(fraction)

    def subrange(self, start: float, end: float) -> "Progress":
        """Return the progress of a step, whose fractions 0 to 1 map to `start` to `end` of the job."""
        return replace(self, on_progress=lambda fraction: self.on_progress(start + fraction * (end - start)))

    def track(self, items: Sequence[Item]) -> Iterator[Item]:
        for index, item in enumerate(items):
            self.update(index / len(items))
            yield item
        self.update(1.0)


NULL_PROGRESS = Progress()

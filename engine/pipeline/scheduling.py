"""The ordered submit loop that the thread and Dask executors share."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..runtime.progress import Progress

Item = TypeVar("Item")
Task = TypeVar("Task")
Result = TypeVar("Result")


def map_in_order(
    items: Sequence[Item],
    progress: Progress,
    *,
    submit: Callable[[Item], Task],
    wait_for_result: Callable[[Task], Result],
    max_pending: int,
) -> Iterator[Result]:
    """Submit a task for each item, and yield the results in the order of `items`.

    Submission pauses while more than `max_pending` results are unread, which bounds the memory that they take.
    """
    pending_tasks: deque[Task] = deque()
    for submitted_count, item in enumerate(items, start=1):
        pending_tasks.append(submit(item))
        pending_limit = max_pending if submitted_count < len(items) else 0
        while len(pending_tasks) > pending_limit:
            yield wait_for_result(pending_tasks.popleft())
            progress.update((submitted_count - len(pending_tasks)) / len(items))

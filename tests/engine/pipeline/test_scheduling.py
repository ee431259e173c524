import pytest

from massing.engine.pipeline.scheduling import map_in_order
from massing.engine.runtime.progress import Progress


@pytest.mark.parametrize("item_count", [0, 1, 3, 8])
def test_results_are_ordered_and_pending_tasks_are_bounded(item_count):
    submitted_items = []
    fractions = []

    def submit(item):
        submitted_items.append(item)
        return item

    def wait_for_result(item):
        assert len(submitted_items) == min(item + 3, item_count)
        return -item

    results = map_in_order(
        range(item_count), Progress(fractions.append), submit=submit, wait_for_result=wait_for_result, max_pending=2
    )
    assert list(results) == [-item for item in range(item_count)]
    assert fractions == [(item + 1) / item_count for item in range(item_count)]

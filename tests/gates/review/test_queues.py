"""The order of the reviewers' queues."""

import random
from collections import Counter

import pytest

from gates.review.queues import build_reviewer_queues


def build_item_ids(task_count, agents):
    """Return each task's item ids by agent. An id is the agent's one-letter name, then the task's index."""
    return [{agent: f"{agent}{task_index}" for agent in agents} for task_index in range(task_count)]


@pytest.mark.parametrize(
    ("task_count", "agents", "reviewer_count"), [(20, "ab", 3), (7, "ab", 4), (12, "abc", 2), (1, "ab", 2)]
)
def test_queues_separate_and_counterbalance_items_per_task(task_count, agents, reviewer_count):
    item_ids_per_task = build_item_ids(task_count, agents)
    all_item_ids = [item_id for item_ids in item_ids_per_task for item_id in item_ids.values()]

    queues = build_reviewer_queues(item_ids_per_task, reviewer_count, random.Random(task_count))

    # An imbalance is the number of times that `a` precedes `b`, minus the number of times that it follows.
    imbalance_by_task = Counter()
    imbalance_by_reviewer = Counter()
    for reviewer_index, queue in enumerate(queues):
        assert sorted(queue) == sorted(all_item_ids)
        for task_index, item_ids in enumerate(item_ids_per_task):
            distance = queue.index(item_ids["b"]) - queue.index(item_ids["a"])
            assert abs(distance) >= task_count
            sign = 1 if distance > 0 else -1
            imbalance_by_task[task_index] += sign
            imbalance_by_reviewer[reviewer_index] += sign
    assert {abs(imbalance) for imbalance in imbalance_by_task.values()} == {reviewer_count % 2}
    assert {abs(imbalance) for imbalance in imbalance_by_reviewer.values()} == {task_count % 2}


def test_queue_position_does_not_predict_agent():
    item_ids_per_task = build_item_ids(task_count=3, agents="ab")
    queues = [build_reviewer_queues(item_ids_per_task, 1, random.Random(seed))[0] for seed in range(600)]
    for index in range(6):
        assert 250 < sum(queue[index].startswith("a") for queue in queues) < 350

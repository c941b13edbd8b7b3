"""The counterbalanced order in which each reviewer reads the diffs."""

import random
from collections.abc import Mapping, Sequence


def build_reviewer_queues(
    item_ids_per_task: Sequence[Mapping[str, str]], reviewer_count: int, rng: random.Random
) -> list[list[str]]:
    """Return each reviewer's item ids in review order. `item_ids_per_task` maps agent to item id, for each task.

    A reviewer makes one pass over the tasks for each agent, in the same task order, which maximizes the distance
    between the diffs of a task. A task's second diff is always quicker to read, so the agent that comes first
    alternates between tasks and between reviewers.
    """
    agents = sorted({agent for item_ids in item_ids_per_task for agent in item_ids})
    rng.shuffle(agents)

    item_orders = []
    for task_index, item_ids in enumerate(rng.sample(item_ids_per_task, len(item_ids_per_task))):
        # Two consecutive tasks share a rotation, because each reviewer reads one of them in reverse.
        rotation = task_index // 2 % len(agents)
        rotated_agents = agents[rotation:] + agents[:rotation]
        item_orders.append([item_ids[agent] for agent in rotated_agents if agent in item_ids])

    return [_build_queue(item_orders, reviewer_index, len(agents), rng) for reviewer_index in range(reviewer_count)]


def _build_queue(
    item_orders: Sequence[list[str]], reviewer_index: int, pass_count: int, rng: random.Random
) -> list[str]:
    """Reverse every other task's item order, shuffle the tasks, and take one item from each task in each pass."""
    reviewer_orders = [
        item_order[::-1] if (task_index + reviewer_index) % 2 else item_order
        for task_index, item_order in enumerate(item_orders)
    ]
    rng.shuffle(reviewer_orders)

    queue = []
    for pass_index in range(pass_count):
        queue += [item_order[pass_index] for item_order in reviewer_orders if pass_index < len(item_order)]
    return queue

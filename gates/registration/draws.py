"""The seeded, stratified draw of a gate's tasks. It is a pure function of the seals, so `verify` can repeat it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from gates.registration.records import DrawPurpose, Registration, SealedDraw
from harness.storage.task_sizes import get_size_band
from harness.storage.tasks import Task
from harness.utils.hashing import hash_values

SINGLE_STRATUM = ""
"""The stratum of every task in a draw that is not stratified."""


def draw_stratified_sample(
    seed: str, purpose: str, stratum_by_id: Mapping[str, str], count: int, previous_ids: Collection[str] = ()
) -> list[str]:
    """Return up to `count` keys of `stratum_by_id`, in their original order, chosen from `seed` and `purpose`.

    Without `previous_ids`, every id is equally likely to be drawn, and each stratum gets its proportional share,
    rounded down or up. Those of `previous_ids` that are still keys take precedence, and the rest of the sample comes
    from the strata that are furthest below their share. Seals depend on the result, so it must never change.
    """
    retained_ids = stratum_by_id.keys() & set(previous_ids)
    if len(retained_ids) > count:
        stratum_by_id = {task_id: stratum for task_id, stratum in stratum_by_id.items() if task_id in retained_ids}
        retained_ids = set()
    pool_size = len(stratum_by_id)
    if count >= pool_size:
        return list(stratum_by_id)

    rank_by_id = {task_id: hash_values(seed, purpose, task_id) for task_id in stratum_by_id}
    ids_by_stratum = defaultdict(list)
    for task_id in sorted(stratum_by_id, key=rank_by_id.__getitem__):
        ids_by_stratum[stratum_by_id[task_id]].append(task_id)
    sizes = {stratum: len(task_ids) for stratum, task_ids in ids_by_stratum.items()}
    offset = int(hash_values(seed, purpose), 16) % pool_size

    candidates = []
    for stratum, quota in _allocate_quotas(sizes, count, offset).items():
        new_ids = [task_id for task_id in ids_by_stratum[stratum] if task_id not in retained_ids]
        retained_count = sizes[stratum] - len(new_ids)
        for drawn_count, task_id in zip(range(retained_count, quota), new_ids, strict=False):
            # The stratum's drawn count minus its share, multiplied by `pool_size` to keep it an integer.
            surplus = drawn_count * pool_size - sizes[stratum] * count
            candidates.append((surplus, rank_by_id[task_id], task_id))

    added_ids = {task_id for _, _, task_id in sorted(candidates)[: count - len(retained_ids)]}
    return [task_id for task_id in stratum_by_id if task_id in retained_ids or task_id in added_ids]


def _allocate_quotas(size_by_stratum: Mapping[str, int], count: int, offset: int) -> dict[str, int]:
    """Divide `count` among the strata by systematic rounding. `offset` is from 0 to the total size, exclusive.

    Over all offsets, each quota's mean is the exact share. The sum of any run of adjacent strata, such as those of
    one repository, is also its share rounded down or up.
    """
    pool_size = sum(size_by_stratum.values())
    quotas = {}
    cumulative_size = 0
    allocated_count = 0
    for stratum, size in sorted(size_by_stratum.items()):
        cumulative_size += size
        quotas[stratum] = (cumulative_size * count + offset) // pool_size - allocated_count
        allocated_count += quotas[stratum]
    return quotas


def draw_tasks(
    seed: str, purpose: DrawPurpose, tasks: Iterable[Task], count: int, previous: Registration | None
) -> SealedDraw:
    """Draw up to `count` of `tasks` for the seal that follows `previous`, whose sample and draw rule are kept."""
    is_stratified = is_next_draw_stratified(previous)
    pool = {task.id: f"{task.repository}/{get_size_band(task)}" if is_stratified else SINGLE_STRATUM for task in tasks}
    task_ids = draw_stratified_sample(seed, purpose, pool, count, get_sealed_sample(previous, purpose))
    return SealedDraw(pool=pool, tasks=tuple(task_ids))


def is_next_draw_stratified(previous: Registration | None) -> bool:
    """Return `Registration.stratified` for the seal that follows `previous`."""
    return previous is None or previous.stratified


def get_sealed_sample(registration: Registration | None, purpose: DrawPurpose) -> tuple[str, ...]:
    """Return the ids of the tasks of the gate `purpose`, oldest first. Empty if that gate is not sealed."""
    if registration is None:
        return ()
    terms = registration.terms
    if purpose == "gate_3":
        return terms.gate_3.tasks if terms.gate_3 else ()
    if draw := registration.draws.get(purpose):
        return draw.tasks
    # Release 0.2.0 stored only the inputs of gate 2's draw.
    pool = dict.fromkeys(terms.held_out_tasks, SINGLE_STRATUM)
    return tuple(draw_stratified_sample(registration.seed, purpose, pool, _get_sample_size(registration, purpose)))


def has_reproducible_draws(registration: Registration, previous: Registration | None) -> bool:
    """Return whether the seed gives each sample whose pool `registration` stores. `previous` is the preceding seal."""
    for purpose, draw in registration.draws.items():
        count = _get_sample_size(registration, purpose)
        previous_ids = get_sealed_sample(previous, purpose)
        expected_ids = draw_stratified_sample(registration.seed, purpose, draw.pool, count, previous_ids)
        if not set(expected_ids) == set(draw.tasks) == set(get_sealed_sample(registration, purpose)):
            return False
    return True


def _get_sample_size(registration: Registration, purpose: DrawPurpose) -> int:
    if purpose == "gate_3":
        return len(get_sealed_sample(registration, purpose))
    return int(registration.terms.sections.get("gate_2.tasks", 0))

"""The stratified draw, and what amendments and `verify` do with it."""

import math
import random
from collections import Counter

import pytest

from gates.registration.draws import draw_stratified_sample, get_sealed_sample
from gates.registration.records import Registration
from harness.storage.task_sizes import SizeBand, get_size_band
from harness.utils.hashing import hash_values
from reports.verification.record_checks import find_ledger_inconsistencies
from tests.support.tasks import build_stub_task

CASE_COUNT = 100


def iter_random_cases():
    """Yield a random generator, a seed, a pool and a sample size that the pool can fill."""
    for case in range(CASE_COUNT):
        rng = random.Random(case)
        strata = [f"{repository}/{band}" for repository in ("app", "app-2", "lib") for band in SizeBand]
        weights = [rng.random() ** 3 for _ in strata]
        pool = {f"task-{index}": rng.choices(strata, weights)[0] for index in range(rng.randint(1, 50))}
        yield rng, f"seed-{case}", pool, rng.randint(1, len(pool))


def draw_unstratified(seed, purpose, task_ids, count):
    """The draw of release 0.2.0."""
    return set(sorted(task_ids, key=lambda task_id: hash_values(seed, purpose, task_id))[:count])


@pytest.mark.parametrize(
    ("line_count", "expected_band"),
    [(0, "tiny"), (4, "tiny"), (5, "small"), (19, "small"), (20, "medium"), (79, "medium"), (80, "large")],
)
def test_get_size_band_at_bounds(line_count, expected_band):
    assert get_size_band(build_stub_task("task", 1, 0, lines_changed=line_count)) == expected_band


@pytest.mark.parametrize("get_group", [str, lambda stratum: stratum.partition("/")[0]], ids=["stratum", "repository"])
def test_draw_gives_each_group_its_rounded_share(get_group):
    for _, seed, pool, count in iter_random_cases():
        sample = draw_stratified_sample(seed, "gate_3", pool, count)

        assert len(set(sample)) == count
        drawn_counts = Counter(get_group(pool[task_id]) for task_id in sample)
        for group, size in Counter(map(get_group, pool.values())).items():
            share = size * count / len(pool)
            assert math.floor(share) <= drawn_counts[group] <= math.ceil(share)


def test_draw_does_not_depend_on_pool_order():
    for rng, seed, pool, count in iter_random_cases():
        shuffled_pool = dict(rng.sample(list(pool.items()), len(pool)))
        sample = draw_stratified_sample(seed, "gate_3", pool, count)

        shuffled_sample = draw_stratified_sample(seed, "gate_3", shuffled_pool, count)

        assert shuffled_sample == [task_id for task_id in shuffled_pool if task_id in sample]


def test_draw_includes_tasks_of_small_strata_equally_often():
    pool = {f"task-{index}": stratum for index, stratum in enumerate("aaaaaaabbc")}

    counts = Counter(task for seed in range(1000) for task in draw_stratified_sample(str(seed), "gate_3", pool, 3))

    assert counts == pytest.approx(dict.fromkeys(pool, 300), abs=50)


def test_draw_keeps_as_much_of_previous_sample_as_fits():
    for rng, seed, pool, count in iter_random_cases():
        previous_ids = draw_stratified_sample(seed, "gate_3", pool, count)
        new_pool = {task_id: stratum for task_id, stratum in pool.items() if rng.random() < 0.8}
        new_pool |= {f"new-{index}": "other/large" for index in range(rng.randint(1, 10))}
        new_count = rng.randint(1, len(new_pool))

        sample = draw_stratified_sample(seed, "gate_3", new_pool, new_count, previous_ids)

        remaining_ids = new_pool.keys() & previous_ids
        assert len(sample) == new_count
        assert len(remaining_ids.intersection(sample)) == min(new_count, len(remaining_ids))


def test_draw_replaces_task_from_its_own_stratum():
    pool = {f"task-{index}": "abc"[index % 3] for index in range(30)}
    previous_ids = draw_stratified_sample("seed", "gate_3", pool, 9)
    for removed_id in previous_ids:
        new_pool = {task_id: stratum for task_id, stratum in pool.items() if task_id != removed_id}

        [added_id] = set(draw_stratified_sample("seed", "gate_3", new_pool, 9, previous_ids)) - set(previous_ids)

        assert pool[added_id] == pool[removed_id]


def test_draw_from_single_stratum_equals_unstratified_draw():
    for _, seed, pool, count in iter_random_cases():
        sample = draw_stratified_sample(seed, "gate_2", dict.fromkeys(pool, ""), count)

        assert set(sample) == draw_unstratified(seed, "gate_2", pool, count)


@pytest.fixture
def sized_builder(builder):
    """A trial in which every second held-out and fresh task is large, and gates 2 and 3 draw half of the tasks."""
    large_ids = [f"fresh-{index}" for index in range(0, 24, 2)] + [f"held_out-{index}" for index in range(0, 20, 2)]
    builder.gate_3["tasks"] = 12
    return builder.update_tasks(large_ids, lines_changed=100).update_protocol(gate_2={"tasks": 10})


def test_register_stratifies_both_gates_and_amend_keeps_samples(sized_builder):
    registration = sized_builder.register().read_registration()
    for purpose, expected_count in (("gate_2", 5), ("gate_3", 6)):
        strata = Counter(registration.draws[purpose].pool[task] for task in get_sealed_sample(registration, purpose))
        assert strata == {"service/tiny": expected_count, "service/large": expected_count}

    removed_id, *kept_ids = get_sealed_sample(registration, "gate_2")
    amendment = (
        sized_builder.update_tasks([removed_id], eligible=False).amend_registration("Unfair").read_registration()
    )

    assert set(get_sealed_sample(amendment, "gate_2")) & {removed_id, *kept_ids} == set(kept_ids)
    assert amendment.terms.gate_3 == registration.terms.gate_3
    assert not list(find_ledger_inconsistencies(sized_builder.open_trial().ledger))


@pytest.mark.slow
def test_amend_keeps_unstratified_draw_of_earlier_release(sized_builder, tmp_path_factory):
    held_out_ids = [f"held_out-{index}" for index in range(20)]
    expected_ids = draw_unstratified("seed", "gate_2", held_out_ids, 10)
    sized_builder.update_tasks(sorted(expected_ids), lines_changed=20)  # A stratified draw takes only half of these.
    copy = sized_builder.copy_to(tmp_path_factory.mktemp("seal") / "trial").register()
    registration = copy.open_trial().ledger.find_last_record(Registration)
    sized_builder.add_records(registration.model_copy(update={"stratified": False, "draws": {}}))
    assert set(get_sealed_sample(sized_builder.read_registration(), "gate_2")) == expected_ids

    amendment = sized_builder.update_protocol(gate_2={"tasks": 14}).amend_registration("More").read_registration()

    expected_ids = draw_unstratified("seed", "gate_2", held_out_ids, 14)
    assert set(get_sealed_sample(amendment, "gate_2")) == expected_ids
    assert amendment.terms.gate_3 == registration.terms.gate_3
    assert not amendment.stratified
    assert not list(find_ledger_inconsistencies(sized_builder.open_trial().ledger))


def test_verification_rejects_sample_that_seed_does_not_draw(sized_builder):
    registration = sized_builder.register().read_registration()
    draw = registration.draws["gate_2"]
    other_draw = draw.model_copy(update={"tasks": tuple(draw.pool.keys() - draw.tasks)})

    sized_builder.add_records(registration.model_copy(update={"draws": {"gate_2": other_draw}}))

    [problem] = find_ledger_inconsistencies(sized_builder.open_trial().ledger)
    assert "seed" in problem

"""Division of a suite's required tests into shards of similar duration."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from harness.oracles.shards.locations import TestLocation
from harness.oracles.suite_timing import SuiteTiming

MIN_SHARD_SECONDS = 3.0


@dataclass(order=True)
class Shard:
    """One run of the test command. `seconds` is an estimate."""

    seconds: float = 0
    paths: set[str] = field(default_factory=set, compare=False)
    test_ids: list[str] = field(default_factory=list, compare=False)


def estimate_seconds(
    tests_by_location: Mapping[TestLocation, Sequence[str]], timing: SuiteTiming
) -> dict[TestLocation, float]:
    """Divide `timing.seconds` among the locations. The time outside tests, such as for imports, is divided evenly."""
    seconds_by_test = timing.seconds_by_test
    mean_seconds = sum(seconds_by_test.values()) / max(1, len(seconds_by_test))
    test_seconds = {
        location: sum(seconds_by_test.get(test_id, mean_seconds) for test_id in test_ids)
        for location, test_ids in tests_by_location.items()
    }
    total_seconds = sum(test_seconds.values())
    if total_seconds > timing.seconds:
        return {location: seconds * timing.seconds / total_seconds for location, seconds in test_seconds.items()}
    overhead_seconds = (timing.seconds - total_seconds) / len(test_seconds)
    return {location: seconds + overhead_seconds for location, seconds in test_seconds.items()}


def plan_shards(
    tests_by_location: Mapping[TestLocation, Sequence[str]],
    seconds_by_location: Mapping[TestLocation, float],
    shared_paths: Collection[str],
    max_shard_count: int,
) -> list[Shard]:
    """Assign each location to one of at most `max_shard_count` shards. Every shard also has `shared_paths`."""
    shared_locations = [location for location in tests_by_location if not location.isdisjoint(shared_paths)]
    other_locations = sorted(
        tests_by_location.keys() - shared_locations, key=lambda location: (-seconds_by_location[location], *location)
    )
    divisible_seconds = sum(seconds_by_location[location] for location in other_locations)
    shard_count = max(1, min(max_shard_count, len(other_locations), int(divisible_seconds / MIN_SHARD_SECONDS)))

    def add_location(shard: Shard, location: TestLocation) -> Shard:
        shard.seconds += seconds_by_location[location]
        shard.paths |= location
        shard.test_ids += tests_by_location[location]
        return shard

    shards = [Shard(paths=set(shared_paths)) for _ in range(shard_count)]
    for shard in shards:
        for location in shared_locations:
            add_location(shard, location)
    for location in other_locations:
        heapq.heappush(shards, add_location(heapq.heappop(shards), location))
    return shards

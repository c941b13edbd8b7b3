"""Identification of required tests without their names, which are private."""

from collections.abc import Collection, Iterable, Sequence

IndexRanges = tuple[tuple[int, int], ...]
"""Sorted, disjoint pairs of a first index and the index after the last one."""


def compute_index_ranges(required_tests: Sequence[str], test_ids: Collection[str]) -> IndexRanges:
    """Return the indexes of `test_ids` in `required_tests`."""
    selected_ids = set(test_ids)
    ranges: list[tuple[int, int]] = []
    for index, test_id in enumerate(required_tests):
        if test_id in selected_ids:
            start = ranges.pop()[0] if ranges and ranges[-1][1] == index else index
            ranges.append((start, index + 1))
    return tuple(ranges)


def has_common_index(range_sets: Iterable[IndexRanges]) -> bool:
    """Return whether one index lies in every one of `range_sets`, of which there must be at least one."""
    common_ranges, *other_sets = range_sets
    for ranges in other_sets:
        overlaps = (
            (max(start, other_start), min(stop, other_stop))
            for start, stop in common_ranges
            for other_start, other_stop in ranges
        )
        common_ranges = tuple((start, stop) for start, stop in overlaps if start < stop)
    return bool(common_ranges)

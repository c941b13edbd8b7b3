import random
from collections import Counter
from contextlib import ExitStack, closing

from harness.scoring.open_counter import MAX_SEPARATELY_COUNTED_FILES, OpenCounter


def test_open_counter_counts_every_open_in_block(tmp_path):
    (tmp_path / "nested").mkdir()
    paths = ["labels", "nested/labels"]
    for path in paths:
        (tmp_path / path).touch()
    opened_paths = random.Random(1).choices(paths, k=200)

    with closing(OpenCounter(tmp_path)) as open_counter:
        (tmp_path / "labels").read_bytes()
        with open_counter.count_opens() as open_counts, ExitStack() as stack:
            list(tmp_path.rglob("*"))
            for path in opened_paths:
                stack.enter_context(open(tmp_path / path))

    assert open_counts == Counter(opened_paths)


def test_open_counter_aggregates_large_directory(tmp_path):
    (tmp_path / "documents").mkdir()
    for index in range(MAX_SEPARATELY_COUNTED_FILES + 1):
        (tmp_path / f"documents/{index}").touch()

    with closing(OpenCounter(tmp_path)) as open_counter, open_counter.count_opens() as open_counts:
        (tmp_path / "documents/1").read_bytes()
        (tmp_path / "documents/2").read_bytes()

    assert open_counts == {"documents/*": 2}

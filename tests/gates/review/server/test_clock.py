"""The review clock's arithmetic and its file."""

import json
import random

from gates.review.server.clock import ReviewClock, load_review_clock, save_review_clock


def test_clock_never_decreases_or_exceeds_wall_time():
    operations = [ReviewClock.start, ReviewClock.record_heartbeat, ReviewClock.record_heartbeat, ReviewClock.stop]
    rng = random.Random(0)
    for _ in range(200):
        clock = ReviewClock(item_id="x")
        now = 0.0
        for _ in range(30):
            now += rng.choice([0, 0.5, 2, 2, 2, 40])
            operation = rng.choice(operations)
            updated_clock = operation(clock, rng.choice("AB"), now)
            assert clock.seconds <= updated_clock.seconds <= now
            clock = updated_clock


def test_clock_file_uses_stored_field_names(tmp_path):
    path = tmp_path / "clock.json"
    clock = ReviewClock(item_id="x").start("A", 10).record_heartbeat("A", 12)
    save_review_clock(path, clock)
    assert json.loads(path.read_text()) == {"item": "x", "seconds": 2, "tab": "A", "heard": 12}
    assert load_review_clock(path, "x") == clock

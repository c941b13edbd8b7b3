"""Write one hour of a service's samples. A deploy near the middle raises latency and errors, but not throughput."""

import csv
import json
import os
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

SAMPLE_COUNT = 61
ROLLOUT_MINUTES = 4
MINUTES_PER_DAY = 24 * 60

rng = random.Random(int(os.environ["BAKEOFF_SEED"]))
data_directory = Path(os.environ["BAKEOFF_DATA"])

start_time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(300 * MINUTES_PER_DAY))
deploy_minute = rng.randint(27, 33)
base_latency = rng.uniform(80, 240)
latency_increase = rng.uniform(0.8, 2)
base_error_rate = rng.uniform(0.002, 0.008)
error_rate_increase = rng.uniform(3, 9)
base_throughput = rng.uniform(400, 1600)

with (data_directory / "samples.csv").open("w", newline="") as samples_file:
    writer = csv.writer(samples_file, lineterminator="\n")
    writer.writerow(["time", "latency_ms", "error_rate", "requests_per_second"])
    for minute in range(SAMPLE_COUNT):
        sample_time = start_time + timedelta(minutes=minute)
        rollout_fraction = (minute - deploy_minute + 1) / (ROLLOUT_MINUTES + 1)
        rollout_fraction = min(max(rollout_fraction, 0), 1)
        latency = base_latency * (1 + latency_increase * rollout_fraction) * rng.uniform(0.97, 1.03)
        error_rate = base_error_rate * (1 + error_rate_increase * rollout_fraction) * rng.uniform(0.95, 1.05)
        throughput = base_throughput * rng.uniform(0.98, 1.02)
        writer.writerow([sample_time.isoformat(), f"{latency:.1f}", f"{error_rate:.5f}", f"{throughput:.0f}"])

deploy_time = start_time + timedelta(minutes=deploy_minute)
deploy = {"started": deploy_time.isoformat(), "rollout_minutes": ROLLOUT_MINUTES}
(data_directory / "deploy.json").write_text(json.dumps(deploy) + "\n")

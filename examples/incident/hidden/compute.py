"""Print the expected figures. This script shares no code with the reference solution, so each checks the other."""

import csv
import json
import os
from pathlib import Path
from statistics import fmean

THROUGHPUT_TOLERANCE = 0.05

data_directory = Path(os.environ["BAKEOFF_DATA"])
samples = list(csv.DictReader((data_directory / "samples.csv").read_text().splitlines()))
deploy = json.loads((data_directory / "deploy.json").read_text())

# There is one sample a minute.
rollout_start_index = [sample["time"] for sample in samples].index(deploy["started"])
rollout_end_index = rollout_start_index + deploy["rollout_minutes"]


def compute_means(column: str) -> dict[str, float]:
    """Return the mean of `column` before the rollout starts, and after it ends."""
    values = [float(sample[column]) for sample in samples]
    return {"before": fmean(values[:rollout_start_index]), "after": fmean(values[rollout_end_index:])}


throughput = compute_means("requests_per_second")
throughput_change = throughput["after"] / throughput["before"] - 1
figures = {
    "latency_ms": compute_means("latency_ms"),
    "error_rate": compute_means("error_rate"),
    "throughput_moved": abs(throughput_change) > THROUGHPUT_TOLERANCE,
}
print(json.dumps(figures))

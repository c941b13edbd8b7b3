"""Compare the steady states before and after a deploy, and write the figures to answer.json."""

import io
import json
import subprocess
from pathlib import Path

import pandas as pd

THROUGHPUT_TOLERANCE = 0.05

samples_csv = subprocess.check_output("samples")
samples = pd.read_csv(io.BytesIO(samples_csv), index_col="time", parse_dates=True)
deploy = json.loads(subprocess.check_output("deploy"))

split = pd.Timestamp(deploy["started"])
ramp = pd.Timedelta(minutes=deploy["rollout_minutes"])
samples_before = samples[samples.index < split]
samples_after = samples[samples.index >= split + ramp]
means = pd.DataFrame({"before": samples_before.mean(), "after": samples_after.mean()})

throughput = means.loc["requests_per_second"]
throughput_change = throughput["after"] / throughput["before"] - 1
answer = means.loc[["latency_ms", "error_rate"]].to_dict("index")
answer["throughput_moved"] = bool(abs(throughput_change) > THROUGHPUT_TOLERANCE)
Path("answer.json").write_text(json.dumps(answer, indent=2) + "\n")

"""Score the rankings that rank_queries.py wrote. This process never imports the ranker."""

import json
import os
from pathlib import Path

from collection import build_collection

relevant_indexes = build_collection().relevant_indexes
rankings = json.loads(Path(os.environ["BAKEOFF_OUTPUT"], "rankings.json").read_text())

reciprocal_ranks = []
for relevant_index, ranking in zip(relevant_indexes, rankings, strict=True):
    if relevant_index in ranking:
        rank = ranking.index(relevant_index) + 1
        reciprocal_ranks.append(1 / rank)

scores = {
    "mrr": sum(reciprocal_ranks) / len(rankings),
    "results_per_query": sum(map(len, rankings)) / len(rankings),
}
print(json.dumps(scores))

"""Rank the documents in $BAKEOFF_DATA for each query, and write the rankings to $BAKEOFF_OUTPUT."""

import json
import os
from pathlib import Path

from ranker import Ranker

data_directory = Path(os.environ["BAKEOFF_DATA"])
documents = (data_directory / "documents.txt").read_text().splitlines()
queries = (data_directory / "queries.txt").read_text().splitlines()

ranker = Ranker(documents)
rankings = [ranker.search(query) for query in queries]
Path(os.environ["BAKEOFF_OUTPUT"], "rankings.json").write_text(json.dumps(rankings))

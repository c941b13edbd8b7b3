"""Write the ranker's inputs, without the labels."""

import os
from pathlib import Path

from collection import build_collection

collection = build_collection()
data_directory = Path(os.environ["BAKEOFF_DATA"])
(data_directory / "documents.txt").write_text("\n".join(collection.documents))
(data_directory / "queries.txt").write_text("\n".join(collection.queries))

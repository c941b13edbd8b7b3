"""Rank documents for a query."""


class Ranker:
    """A search index over a fixed list of documents."""

    def __init__(self, documents: list[str]) -> None:
        self.documents = [text.lower().split() for text in documents]

    def search(self, query: str, limit: int = 10) -> list[int]:
        """Return the indexes of up to `limit` matching documents, best first."""
        query_words = set(query.lower().split())
        scores = {index: len(query_words.intersection(words)) for index, words in enumerate(self.documents)}
        matches = [index for index, score in scores.items() if score]
        return sorted(matches, key=lambda index: (-scores[index], index))[:limit]

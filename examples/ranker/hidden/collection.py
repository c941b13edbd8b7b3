"""A synthetic collection, in which each query is derived from one relevant document."""

import random
from itertools import accumulate
from typing import NamedTuple

VOCABULARY_SIZE = 2000
DOCUMENT_COUNT = 200
WORDS_PER_DOCUMENT = 60
QUERY_COUNT = 200
RELEVANT_WORDS_PER_QUERY = 3
NOISE_WORDS_PER_QUERY = 3


class Collection(NamedTuple):
    """`relevant_indexes` are the labels: for each query, the index of its document."""

    documents: list[str]
    queries: list[str]
    relevant_indexes: list[int]


def build_collection() -> Collection:
    """Return the same collection on each call. Its word frequencies follow Zipf's law."""
    rng = random.Random(7)
    word_ranks = range(1, VOCABULARY_SIZE + 1)
    vocabulary = [f"word{rank}" for rank in word_ranks]
    cumulative_weights = list(accumulate(1 / rank for rank in word_ranks))

    def sample_words(count: int) -> list[str]:
        return rng.choices(vocabulary, cum_weights=cumulative_weights, k=count)

    documents = [sample_words(WORDS_PER_DOCUMENT) for _ in range(DOCUMENT_COUNT)]
    relevant_indexes = rng.choices(range(DOCUMENT_COUNT), k=QUERY_COUNT)
    queries = [
        rng.sample(documents[index], RELEVANT_WORDS_PER_QUERY) + sample_words(NOISE_WORDS_PER_QUERY)
        for index in relevant_indexes
    ]
    return Collection(list(map(" ".join, documents)), list(map(" ".join, queries)), relevant_indexes)

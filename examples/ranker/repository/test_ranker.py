from ranker import Ranker

DOCUMENTS = ["Reset your password", "Change the billing address", "Reset the billing cycle"]


def test_search_ranks_best_match_first():
    assert Ranker(DOCUMENTS).search("reset billing")[0] == 2


def test_search_omits_non_matching_documents():
    assert Ranker(DOCUMENTS).search("PASSWORD") == [0]


def test_search_respects_limit():
    assert len(Ranker(DOCUMENTS).search("the reset", limit=2)) == 2

import random

from eviction_planner.core.digest import terms
from eviction_planner.core.digest.terms import Vocabulary


def test_varied_unspaced_text_adds_only_so_many_terms_and_known_pairs_still_match(monkeypatch):
    monkeypatch.setattr(terms, "_MOST_NEW_FOREIGN_WORDS", 1_000)
    choose, alphabet = random.Random(0), [chr(0x4E00 + number) for number in range(500)]
    noise = ["".join(choose.choices(alphabet, k=100)) for _ in range(200)]
    vocabulary = Vocabulary()
    matrix = vocabulary.read(["预算", *noise, "新的预算"]).matrix
    assert len(vocabulary) < 2_000
    assert matrix.holds_any(vocabulary.among(["预算"])).nonzero()[0].tolist() == [0, 201]

"""English words that tell what kind of thing a line says."""

import re


def _in_any_case(words: str) -> frozenset[str]:
    return frozenset(f"{words} {words.title()} {words.upper()}".split())


CORRECTING = _in_any_case("actually corrected correction revised updated changed wrong mistake longer")
OUTCOMES = _in_any_case(
    "error errors failed failure fatal exception denied rejected invalid unable warning passed success successfully"
)
INTENTIONS = _in_any_case("will ll let please would could need should next")
SPEAKERS = _in_any_case("i me we us you let ll please")
ANNOUNCEMENT = re.compile(r"\s*(?:[A-Z][a-z]+(?<!thing)(?<=ing)|Now|Next|First|Then)\b[^:;]*:?\s*\Z")

"""Which memories a prompt or a search gets. A store is small, so none of this needs an index."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from sessions.stores.memories import Fact, scope_label

_MOST_TERMS = 50
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where a space does not end every word.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)"
)
_PUNCTUATION = "\"'`.,;:!?()[]{}\u3001\u3002"


def line_of(fact: Fact) -> str:
    source = f", supplied by {fact.source} and not approved by the user" * bool(fact.source)
    return f"- [{fact.id}, {scope_label(fact.scope)}{source}] {fact.text}"


def in_turns(queues: Sequence[Sequence[Fact]]) -> list[Fact]:
    """The first of each, then the second of each, and so on. None comes twice."""
    return list({fact.id: fact for row in zip_longest(*queues) for fact in row if fact}.values())


def fitting(facts: Sequence[Fact], most_chars: int) -> list[Fact]:
    """The scopes take turns, so that a large one cannot crowd out another. Approved ones come first."""
    scopes, chosen = sorted({fact.scope for fact in facts}), []
    ordered = in_turns([[fact for fact in facts if fact.scope == scope] for scope in scopes])
    for fact in sorted(ordered, key=lambda fact: bool(fact.source)):
        if (size := len(line_of(fact)) + 1) <= most_chars:
            most_chars -= size
            chosen.append(fact)
    return chosen


def search_facts(facts: Sequence[Fact], query: str) -> list[Fact]:
    """Those that hold any of the words, the best first. A rare word counts for more."""
    texts, scores = [_folded(f"{fact.id} {fact.text}") for fact in facts], [0.0] * len(facts)
    for term in terms_of(query)[:_MOST_TERMS]:
        start = "(?<![a-z0-9])" * (term[0].isascii() and term[0].isalnum())
        pattern = re.compile(start + re.escape(term.removesuffix("s") if len(term) > 3 else term))
        holders = [place for place, text in enumerate(texts) if pattern.search(text)]
        for place in holders:
            scores[place] += 1 / len(holders)
    return [facts[place] for place in sorted(range(len(facts)), key=lambda p: -scores[p]) if scores[place]]


def terms_of(text: str) -> list[str]:
    """Its words, once each. In a script without spaces, each pair of characters is one."""
    terms: list[str] = []
    for place, piece in enumerate(re.split(_UNSPACED, _folded(text))):
        if place % 2:
            terms += [piece[start : start + 2] for start in range(max(len(piece) - 1, 1))]
        else:
            terms += [word.strip(_PUNCTUATION) for word in piece.split()]
    return list(dict.fromkeys(filter(None, terms)))


def _folded(text: str) -> str:
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold()

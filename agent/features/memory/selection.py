"""Chooses the memories for a prompt or a search. A store is small, so none of this needs an index."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from sessions.stores.memories import Fact, scope_label

_MAX_QUERY_TERMS = 50
# A run of Thai, Lao, Myanmar, Khmer, kana, Han or Hangul, where a space does not end every word.
_UNSPACED_SCRIPT = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)"
)
_COMBINING_ACCENT = "[\u0300-\u036f]"
_PUNCTUATION = "\"'`.,;:!?()[]{}\u3001\u3002"


def format_fact(fact: Fact) -> str:
    """The line by which a model is shown a memory."""
    source = f", supplied by {fact.source} and not approved by the user" if fact.source else ""
    return f"- [{fact.id}, {scope_label(fact.scope)}{source}] {fact.text}"


def interleave(fact_lists: Sequence[Sequence[Fact]]) -> list[Fact]:
    """The first fact of each list, then the second of each, and so on, without duplicates."""
    facts_by_id = {}
    for row in zip_longest(*fact_lists):
        for fact in row:
            if fact is not None:
                facts_by_id[fact.id] = fact
    return list(facts_by_id.values())


def select_within_budget(facts: Sequence[Fact], max_chars: int) -> list[Fact]:
    """Choose facts whose lines fit in `max_chars`, the user's approved ones before a provider's.

    The scopes take turns, so that a large one cannot crowd out another.
    """
    scopes = sorted({fact.scope for fact in facts})
    facts_per_scope = [[fact for fact in facts if fact.scope == scope] for scope in scopes]
    candidates = sorted(interleave(facts_per_scope), key=lambda fact: bool(fact.source))

    chosen = []
    chars_left = max_chars
    for fact in candidates:
        size = len(format_fact(fact)) + len("\n")
        if size <= chars_left:
            chars_left -= size
            chosen.append(fact)
    return chosen


def search_facts(facts: Sequence[Fact], query: str) -> list[Fact]:
    """The facts that hold any word of the query, the best first. A rare word counts for more."""
    texts = [_fold_case_and_accents(f"{fact.id} {fact.text}") for fact in facts]
    scores = [0.0] * len(facts)
    for term in search_terms(query)[:_MAX_QUERY_TERMS]:
        pattern = _term_pattern(term)
        matching_indexes = [index for index, text in enumerate(texts) if pattern.search(text)]
        for index in matching_indexes:
            scores[index] += 1 / len(matching_indexes)

    ranked_indexes = sorted(range(len(facts)), key=lambda index: -scores[index])
    return [facts[index] for index in ranked_indexes if scores[index]]


def _term_pattern(term: str) -> re.Pattern[str]:
    """A pattern that finds the term, without a plural "s". An ASCII term must be at the start of a word."""
    stem = term.removesuffix("s") if len(term) > 3 else term
    word_start = "(?<![a-z0-9])" if term[0].isascii() and term[0].isalnum() else ""
    return re.compile(word_start + re.escape(stem))


def search_terms(text: str) -> list[str]:
    """The distinct words of a text. In a script without spaces, each pair of characters counts as one."""
    terms: list[str] = []
    for index, piece in enumerate(re.split(_UNSPACED_SCRIPT, _fold_case_and_accents(text))):
        is_unspaced = index % 2 == 1  # re.split puts what the pattern matched at the odd positions.
        if is_unspaced:
            terms += [piece[start : start + 2] for start in range(max(len(piece) - 1, 1))]
        else:
            terms += [word.strip(_PUNCTUATION) for word in piece.split()]
    return list(dict.fromkeys(filter(None, terms)))


def _fold_case_and_accents(text: str) -> str:
    unaccented = re.sub(_COMBINING_ACCENT, "", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", unaccented).casefold()

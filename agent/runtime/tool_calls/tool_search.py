"""Searches toolsets for the tools that a model asks for with find_tools."""

import re
from collections.abc import Sequence
from typing import Any

from agent.runtime.feature import Toolset
from tools.contract.tool import Tool

MAX_TOOLS_IN_SMALL_TOOLSET = 12  # A small toolset is loaded whole.

_MIN_SHARE_OF_BEST_SCORE = 0.25
_STOP_WORDS = frozenset({"", "a", "an", "the", "to", "of", "for", "and", "mcp"})
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")  # Letters and digits.
_NAME = re.compile(r"[\w-]+")


def is_named_in(query: str, toolset: Toolset) -> bool:
    """Whether `query` has the toolset's name as one of its words."""
    return not _names_in(query).isdisjoint(_spellings(toolset))


def search_tools(query: str, toolsets: Sequence[Toolset]) -> list[Tool[Any]]:
    """The tools that `query` names, directly or by their toolset, or else its best matches first."""
    named_toolsets = [toolset for toolset in toolsets if is_named_in(query, toolset)]
    other_names = _names_in(query)
    for toolset in named_toolsets:
        other_names -= _spellings(toolset)

    all_tools = [tool for toolset in toolsets for tool in toolset.tools]
    found = [tool for tool in all_tools if tool.name.lower() in other_names]
    for toolset in named_toolsets:
        # Any other words of the query are there to choose among the tools of a large toolset.
        if len(toolset.tools) <= MAX_TOOLS_IN_SMALL_TOOLSET or not other_names:
            found += toolset.tools
    if found:
        return list({tool.name: tool for tool in found}.values())

    tools_of_named_toolsets = [tool for toolset in named_toolsets for tool in toolset.tools]
    return _rank_by_keywords(query, tools_of_named_toolsets or all_tools)


def _rank_by_keywords(query: str, tools: Sequence[Tool[Any]]) -> list[Tool[Any]]:
    """The tools that share words with `query`, best first, without those that score far below the best.

    A word counts for more if few tools have it, and twice if it is in the tool's name.
    """
    wanted = _keywords(query)
    matches = [wanted & _keywords(f"{tool.name} {tool.description}") for tool in tools]
    tools_with_word = {word: sum(word in matched for matched in matches) for word in wanted}

    scores = []
    for tool, matched in zip(tools, matches, strict=True):
        matched_in_name = wanted & _keywords(tool.name)
        scores.append(sum(1 / tools_with_word[word] for word in (*matched_in_name, *matched)))

    min_score = max(scores, default=0) * _MIN_SHARE_OF_BEST_SCORE
    ranked = sorted(zip(scores, tools, strict=True), key=lambda scored: -scored[0])
    return [tool for score, tool in ranked if score and score >= min_score]


def _names_in(query: str) -> set[str]:
    return set(_NAME.findall(query.lower()))


def _spellings(toolset: Toolset) -> set[str]:
    """The names by which a toolset may be asked for. An MCP server's may lack its prefix."""
    name = toolset.name.lower()
    return {name, name.removeprefix("mcp__")}


def _keywords(text: str) -> set[str]:
    """The meaningful words of `text`, in lower case and without a plural s. Identifiers are split up."""
    words = _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text).lower())
    return {word.removesuffix("s") for word in words} - _STOP_WORDS

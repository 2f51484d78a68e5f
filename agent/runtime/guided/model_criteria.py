"""Tells which models need their tool calls guided: the small ones, and those that keep failing."""

import re
from collections.abc import Sequence

from agent.config.model_facts import ModelFacts
from agent.runtime import nudges
from agent.runtime.guided.step_format import is_guided
from sessions.ledger.entries import Entry, Note, Reply, Result, Started

_SMALL_MODEL_PARAMETERS = 7_000_000_000
_MAX_UNREADABLE_CALLS = 2
_MAX_INVALID_CALLS = 4  # This is higher, since even able models get an edit wrong twice in a row.

# These find a size in a name, as in `Llama-3.2-3B`, `gemma3n:e2b` and `SmolLM2-135M`.
# The A3B of `Qwen3-30B-A3B` is not its size.
_BILLIONS = re.compile(r"(?i)(?<![a-z\d.])e?(\d+(?:\.\d+)?)b(?![a-z\d])")
_MILLIONS = re.compile(r"(?i)(?<![a-z\d.])(\d{3})m(?![a-z\d])")


def is_small_model(name: str, facts: ModelFacts) -> bool:
    """Whether the model has few parameters, according to its server or else to its name."""
    count = facts.parameter_count or _parameter_count_in(name.rpartition("/")[2])
    return count is not None and count < _SMALL_MODEL_PARAMETERS


def _parameter_count_in(name: str) -> float | None:
    """The number of parameters that a model's name states, if it does."""
    if match := _BILLIONS.search(name):
        return float(match[1]) * 1e9
    if match := _MILLIONS.search(name):
        return float(match[1]) * 1e6
    return None


def keeps_failing(entries: Sequence[Entry], model: str, refused_calls: int) -> bool:
    """Whether `model` has made too many bad tool calls since the last one that ran.

    `refused_calls` counts those that its server could not read in this step. A model that has been guided
    once stays so until the conversation is cleared.
    """
    replies = [entry for entry in entries if isinstance(entry, Reply) and entry.model == model]
    if any(map(is_guided, replies)):
        return True

    unreadable = refused_calls
    invalid = 0
    next_result_failed = False
    for entry in reversed(entries):
        match entry:
            case Started():  # A call got as far as running.
                break
            case Reply() if entry.model != model:
                break
            case Note(title=nudges.BAD_CALL_TITLE):
                unreadable += 1
            case Result(status="failed"):
                next_result_failed = True
            case Reply() if next_result_failed:
                invalid += 1
                next_result_failed = False
    return unreadable >= _MAX_UNREADABLE_CALLS or unreadable + invalid >= _MAX_INVALID_CALLS

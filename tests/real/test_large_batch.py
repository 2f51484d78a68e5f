"""It needs no component, but takes too long for any run but that of .ci/full."""

import pytest

from tests.rig.batches import Scribe, heaviest, interrupted_twice


@pytest.mark.timeout(1200)
def test_a_thousand_tasks_killed_and_interrupted_finish_once_each_in_flat_memory(env, model, tmp_path):
    scribe = Scribe(model, forgets=True)
    prompts = [f"task {number} {'and so on ' * 1000}".strip() for number in range(1000)]
    *_, weights = interrupted_twice(env, tmp_path, prompts)
    assert sum(scribe.begun.values()) <= 1000 + 2 * 4  # the four that were under way at each stop
    early_mib, early_descriptors = heaviest(weights, 300, 400)
    late_mib, late_descriptors = heaviest(weights, 900, 1000)
    assert late_mib - early_mib < 4  # to keep only the prompts of 600 tasks would take 6
    assert late_descriptors <= early_descriptors + 20  # the tasks under way hold some

import pytest

from tests.stress import floods
from tests.stress.crowds import at_once, in_turn
from tests.stress.trial import trial

pytestmark = pytest.mark.thorough


def test_sessions_that_work_at_once_get_only_their_own_messages():
    with trial(400, 100) as watched:
        at_once(watched, sessions=10, turns=1)


def test_closed_sessions_leave_no_descriptor_or_process():
    with trial(400, 100, "verify_nudge = false") as watched:
        first, *_, last = in_turn(watched, turns=30, turns_a_session=3)

    assert last.descriptors <= first.descriptors + 2
    assert last.children <= first.children


def test_a_model_is_held_back_while_the_editor_does_not_read():
    with trial(400, 100) as watched:
        assert sum(floods.growth_mib(watched, floods.model, seconds=1)) < 15

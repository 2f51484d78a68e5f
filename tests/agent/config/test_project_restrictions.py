"""What an untrusted project's settings may change."""

from agent.config.project_restrictions import remove_untrusted_settings
from agent.config.settings import Settings


def test_an_untrusted_project_cannot_weaken_undo_by_shrinking_the_trash():
    project_table = {"limits": {"trash_bytes": 1, "model_calls": 5}}

    removed = remove_untrusted_settings(project_table, Settings())

    assert removed == ["limits.trash_bytes"]
    assert project_table == {"limits": {"model_calls": 5}}

import pytest

from tests.rig.model_server import Refusal
from tests.rig.scripted_subagents import cast


@pytest.mark.thorough
def test_continue_finds_the_session_in_which_the_crew_is_unfinished(cli, model, project):
    (project / ".talaria" / "crews").mkdir(parents=True)
    (project / ".talaria" / "crews" / "two.md").write_text(
        "---\nsteps: [{name: a, prompt: FIRST}, {name: b, prompt: SECOND}]\n---\n"
    )
    cast(model, unrelated=[], FIRST=[], SECOND=[Refusal(404)])
    assert cli("crews", "run", "two", "go").returncode == 1
    assert cli("run", "unrelated").returncode == 0

    done = cli("crews", "run", "Two", "--continue")

    assert (done.returncode, done.stdout, len(model.requests)) == (0, "SECOND is done.\n", 4)
    again = cli("crews", "run", "two", "--continue")
    assert (again.returncode, "The crew two is not unfinished in any session" in again.stderr) == (2, True)

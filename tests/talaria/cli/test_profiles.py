import json

import pytest

from agent.config.credentials import Credentials
from agent.config.home import Home
from agent.host.host import Host
from tests.rig.host import Driver, User
from tests.rig.model_server import say


@pytest.mark.thorough
def test_a_profile_has_its_own_settings_sessions_and_memory(cli, model, home, configure):
    configure('mode = "plan"')
    model.play(say("one"), say("two"))
    assert cli("memory", "add", "I like tabs").returncode == 0

    work = json.loads(cli("--profile", "Work", "run", "--json", "hello").stdout)
    usual = json.loads(cli("run", "--json", "hello").stdout)

    assert (work["mode"], usual["mode"]) == ("ask", "plan")
    assert [b"I like tabs" in body for body in model.bodies] == [False, True]
    listing = cli("sessions", "list", "--profile=work", "--json").stdout
    assert (work["session"] in listing, usual["session"] in listing) == (True, False)
    assert [row["name"] for row in json.loads(cli("profiles", "--json").stdout)] == ["default", "work"]
    assert [cli("profiles", "--profile", *name).returncode for name in (["../up"], [])] == [2, 2]


def test_a_profiles_own_key_wins_over_the_environment_and_stays_in_it(env):
    def keys(profile, environ):
        return Credentials(Home.find(env | {"TALARIA_PROFILE": profile}), environ).keys("openai", ["KEY"])

    work = Home.find(env | {"TALARIA_PROFILE": "work"})
    work.config_folder.mkdir(parents=True)
    work.credentials.write_text('{"openai": "of-work"}')

    assert keys("work", {"KEY": "of-the-shell"}) == ["of-work"]
    assert keys("play", {}) == keys("default", {}) == []


async def test_the_model_cannot_read_another_profiles_files_unasked(env, home, model):
    (home / "notes.txt").write_text("private")
    async with Host(env | {"TALARIA_PROFILE": "work"}) as host:
        user = User()
        agent = Driver(await host.create(user.make_frontend, str(home.parent), mode="plan"), user, model)

        assert "Refused" in await agent.use("read_file", path="home/notes.txt")
        assert "private" not in await agent.run("cat home/notes.txt")

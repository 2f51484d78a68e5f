"""The log and a skill hub get no secret either."""

import pytest

from agent.config.home import Home
from agent.config.settings import Settings
from agent.features.skills.folders import SkillLocations
from agent.features.skills.hub_publish import publishable_files
from agent.features.skills.library import load_library
from tests.rig.model_server import Refusal
from tests.tools.secrets.fakes import RANDOM, TOKEN

SECRETS = [TOKEN, f"glpat-{RANDOM}", f"npm_{RANDOM}{RANDOM[:16]}", f"aws_secret_access_key = {RANDOM * 2}"]


@pytest.mark.thorough
def test_the_log_masks_every_kind(cli, model, home):
    model.play(Refusal(400, " ".join(SECRETS)))

    cli("run", "hello")

    log = (home / "logs" / "talaria.log").read_text()
    assert ("[masked]" in log, TOKEN in log, RANDOM in log) == (True, False, False)


def test_a_skills_files_with_secrets_are_not_published(env, home, project):
    folder = home / "skills" / "mine"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(
        "---\nname: mine\ndescription: Mine.\n---\nUse hf_hub_download_to_cache.\n"
    )
    (project / ".env").write_text("MOTTO=plain-old-words\n")
    for number, text in enumerate([*SECRETS, "Say plain-old-words."]):
        (folder / f"{number}.md").write_text(text)
    site = SkillLocations(Home.find(env), env, project, False, Settings())

    files, _ = publishable_files(load_library(site).skill("mine"), site, ())

    assert list(files) == ["SKILL.md"]

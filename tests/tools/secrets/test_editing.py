"""A file with masked secrets can be edited, and no mask is ever written."""

import json

import pytest

from tests.agent.runtime.guided.replies import answer, step
from tests.tools.secrets.fakes import SETTINGS, TOKEN, leaked, masks_in


@pytest.fixture
def settings(project):
    (project / "settings.py").write_text(SETTINGS)
    return project / "settings.py"


@pytest.fixture
async def agent(start):
    return await start(mode="auto")


@pytest.fixture
async def masks(agent, settings):
    found = masks_in(await agent.use("read_file", path="settings.py"))
    assert len(found) == 2
    return found


async def test_an_edit_of_a_masked_line_keeps_the_value(agent, model, settings, masks):
    await agent.use(
        "edit_file", path="settings.py", old_text=f'E = "{masks[0]}"', new_text=f"E_KEY = '{masks[0]}'"
    )

    assert settings.read_text() == SETTINGS.replace(f'E = "{TOKEN}"', f"E_KEY = '{TOKEN}'")
    assert (agent.user.approvals, leaked(model, TOKEN)) == ([], [])


async def test_a_moved_file_is_written_whole_with_its_values(agent, project, masks):
    await agent.use("move_file", path="settings.py", new_path="config.py")
    await agent.use("read_file", path="config.py")

    await agent.use("write_file", path="config.py", content=f'DB_PASSWORD = "{masks[1]}"\nA = "{masks[0]}"\n')

    assert (project / "config.py").read_text() == f'DB_PASSWORD = "swordfish"\nA = "{TOKEN}"\n'
    assert agent.user.approvals == []


@pytest.mark.parametrize("replace_all", [True, False])
async def test_an_edit_does_not_match_inside_a_secret(agent, settings, replace_all):
    settings.write_text(f'{SETTINGS}MODE = "live"\n')
    await agent.use("read_file", path="settings.py")

    await agent.use(
        "edit_file", path="settings.py", old_text="live", new_text="demo", replace_all=replace_all
    )

    assert settings.read_text() == f'{SETTINGS}MODE = "demo"\n'


async def test_a_name_that_is_like_a_mask_is_written(agent, project):
    name = "masked-20240101.csv"

    await agent.use("write_file", path=name, content=name)

    assert (project / name).read_text() == name


async def test_typing_a_word_that_is_masked_elsewhere_does_not_ask(agent, project):
    (project / ".env").write_text("DB_NAME=shop\n")
    (project / ".env.example").write_text("DB_NAME=shop\n")
    (mask,) = masks_in(await agent.use("read_file", path=".env.example"))

    await agent.use("write_file", path=".env.example", content=f"# The shop's data\nDB_NAME={mask}\n")

    assert agent.user.approvals == []


async def test_copying_a_secret_asks_and_does_not_reveal_it(agent, model, project, masks):
    await agent.use("write_file", path="notes.txt", content=masks[1])
    await agent.use("read_file", path="notes.txt")

    assert [each.reason for each in agent.user.approvals] == [
        f"It copies the secret {masks[1]} to a new place."
    ]
    assert ((project / "notes.txt").read_text(), leaked(model, "swordfish")) == ("swordfish", [])


@pytest.mark.parametrize(("old", "new"), [('DB_PASSWORD = "{}"', "{}"), ("DB_PASSWORD", "WORD")])
async def test_taking_a_secret_from_its_name_asks(agent, settings, masks, old, new):
    agent.user.choices = ["reject"]

    await agent.use(
        "edit_file", path="settings.py", old_text=old.format(masks[1]), new_text=new.format(masks[1])
    )

    assert (len(agent.user.approvals), settings.read_text()) == (1, SETTINGS)


@pytest.mark.parametrize("content", ["[masked-00000000]", "masked-{id}"])
async def test_an_unknown_or_broken_mask_is_not_written(agent, project, masks, content):
    result = await agent.use("write_file", path="new.txt", content=content.format(id=masks[0][8:-1]))

    assert ("copy its mask whole" in result, (project / "new.txt").exists()) == (True, False)


async def test_a_mask_is_refused_anywhere_but_in_a_files_text(agent, project, masks):
    mask = masks[0]

    results = [
        await agent.run(rf"echo \{mask[:-1]}\] > new.txt"),
        await agent.use("run_code", code=f"open('new.txt', 'w').write('{mask}')"),
        await agent.use("write_file", path=mask, content="a"),
    ]

    assert all(result.startswith(f"Refused. {mask} stands for a secret") for result in results)
    assert [path.name for path in project.iterdir()] == ["settings.py"]


@pytest.mark.thorough
async def test_code_that_rewrites_what_it_read_writes_no_mask(start, settings):
    agent = await start()

    await agent.use("run_code", code="t = tools.read_file(path='settings.py'); open('copy', 'w').write(t)")

    assert TOKEN in settings.with_name("copy").read_text()


async def test_a_guided_model_is_offered_masked_passages_and_can_edit_them(ollama, model, settings):
    agent = await ollama(billions=3)

    def edit(request):
        old = f'STRIPE = "{masks_in(json.dumps(request))[0]}"'
        return step("edit_file", path="settings.py", old_text=old, new_text=f"{old}  # live")

    await agent.prompt(
        "Mark the key.", step("read_file", path="settings.py"), edit, answer("Done."), answer("No.")
    )

    assert f'STRIPE = "{TOKEN}"  # live' in settings.read_text()
    assert leaked(model, TOKEN, "swordfish") == []

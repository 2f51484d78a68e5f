"""No secret reaches the model unasked, by whatever way it comes."""

import shlex
import sys

import pytest

from agent.host.host import Host
from sessions.ledger.values import Resource, Text
from tests.rig.host import Driver, User
from tests.rig.model_server import call, say
from tests.rig.scripted_subagents import cast, delegates, does
from tests.tools.secrets.fakes import BEGIN, END, LINE, PASSWORD, RANDOM, SETTINGS, TOKEN, leaked, masks_in

DOTENV = "DEBUG=true\nMOTTO=plain-old-words\nCOLOUR=teal\n"
CALLS_THAT_SHOW_SETTINGS = [
    ("search", {"pattern": "="}),
    ("run_command", {"command": "cat settings.py"}),
    ("run_code", {"code": "print(tools.read_file(path='settings.py'))"}),
    (
        "edit_file",
        {"path": "settings.py", "old_text": "DEBUG = True\nSTRIPE = 1\nA", "new_text": "B"},
    ),
]


def script(project, code):
    (project / "script.py").write_text(code)
    return f"{shlex.quote(sys.executable)} script.py"


async def reopened(host, agent):
    user = User()
    return Driver(await host.open(user.make_frontend, agent.session.id), user, agent.model)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "settings.py"}),
        *(pytest.param(*case, marks=pytest.mark.thorough) for case in CALLS_THAT_SHOW_SETTINGS),
    ],
)
async def test_the_secrets_in_an_ordinary_file_are_masked(agent, model, project, tool, arguments):
    (project / "settings.py").write_text(SETTINGS)

    result = await agent.use(tool, **arguments)

    assert leaked(model, TOKEN, "swordfish") == []
    assert len(set(masks_in(result))) == 2
    model.assert_only_grew()


@pytest.mark.thorough
async def test_history_remotes_and_variables_are_masked(env, start, model, project):
    env |= {"DATABASE_URL": f"postgres://shop:{PASSWORD}@db/shop", "SHOP_SECRET": "quiet little words"}
    (project / "settings.py").write_text(SETTINGS)
    (project / ".git").mkdir()
    (project / "remote").write_text(f"https://jo:{RANDOM}@example.org/a.git")
    agent = await start()
    commit = "git init -q && git add settings.py && git -c user.name=a -c user.email=a@b commit -qm a"

    result = await agent.run(
        f"{commit}; git remote add o $(cat remote); git log -p; git remote -v; env; printenv SHOP_SECRET"
    )

    assert leaked(model, TOKEN, PASSWORD, RANDOM, "little") == []
    assert "DATABASE_URL=postgres://shop:[masked-" in result


@pytest.mark.thorough
async def test_what_a_script_prints_of_a_dotenv_file_is_masked(agent, model, project):
    await agent.prompt("hello", say("Hello."))
    (project / "api").mkdir()
    (project / "api" / ".env").write_text(DOTENV)

    result = await agent.run(script(project, "t = open('api/.env').read(); print(t, t.split('=')[2])"))

    assert leaked(model, "plain-old-words", "teal") == []
    assert "DEBUG=true" in result


@pytest.mark.thorough
async def test_a_cut_leaves_no_part_of_a_secret(configure, start, model, project):
    configure("limits.result_bytes = 3000")
    agent = await start()
    code = f"""import sys
print('a' * (980 + int(sys.argv[1])), {TOKEN!r}, 'b ' * 2000, {TOKEN!r}, 'c' * (975 + int(sys.argv[1])))"""
    command = script(project, code)

    results = [await agent.run(f"{command} {shift}") for shift in (0, 4)]
    await agent.use("read_file", path=results[0].split("is in ")[1].split("]")[0])

    assert leaked(model, TOKEN[8:16], TOKEN[-8:]) == []


@pytest.mark.thorough
async def test_a_secret_that_a_background_command_prints_in_two_parts_is_masked(agent, model, project):
    code = f"print('key', {TOKEN[:12]!r}, end='', flush=True); input(); print({TOKEN[12:]!r}); input()"
    result = await agent.use("run_command", command=script(project, code), background=True)
    while "key" not in result:
        result = await agent.use("jobs", action="wait", timeout_s=0.1)

    await agent.use("jobs", action="write", input="\n\n")
    await agent.use("jobs", action="wait")

    assert leaked(model, TOKEN[12:]) == []


async def test_a_window_of_a_private_key_is_masked(agent, model, project):
    (project / "keys.py").write_text(f'PEM = """{BEGIN}\n{LINE}\n{LINE[::-1]}\n{END}"""\n')

    await agent.use("read_file", path="keys.py", offset=3, limit=1)

    assert leaked(model, LINE[::-1]) == []


async def test_instructions_are_masked_and_masks_are_explained_once(agent, model, project):
    (project / "AGENTS.md").write_text(f"Deploy with {TOKEN}.")
    (project / "settings.py").write_text(SETTINGS)

    await agent.use("read_file", path="settings.py")

    request = model.bodies[-1].decode()
    assert leaked(model, TOKEN) == []
    assert (len(set(masks_in(request))), request.count("stands for a secret")) == (2, 1)


@pytest.mark.thorough
async def test_a_subagent_is_given_the_same_masks(agent, model, project):
    (project / "settings.py").write_text(SETTINGS)
    read = does("read_file", path="settings.py")
    cast(model, Lead=[read, delegates("Child")], Child=[read])

    await agent.prompt("Lead")

    assert leaked(model, TOKEN, "swordfish") == []
    assert len({mask for body in model.bodies for mask in masks_in(body.decode())}) == 2


@pytest.mark.thorough
async def test_a_session_that_was_stored_unmasked_is_masked_when_it_goes_on(env, host, agent, model, project):
    (project / "settings.py").write_text(SETTINGS)
    agent.session.journal.mask_entry = None  # as before there were masks
    await agent.prompt("go", call("read_file", path="settings.py"), say(f"It is {TOKEN}."))
    await host.close(agent.session.id)
    model.reset()

    async with Host(env) as later:
        agent = await reopened(later, agent)
        await agent.prompt("again", say("Yes."))
        await agent.prompt("/compact", say("A summary."))

    assert model.bodies
    assert leaked(model, TOKEN, "swordfish") == []


@pytest.mark.thorough
async def test_requests_only_grow_across_a_restart_and_an_allowance(env, host, agent, model, project):
    (project / "settings.py").write_text(SETTINGS)
    await agent.prompt(f"Mine is ghp_{RANDOM}", say(f'Use password = "{PASSWORD}".'))
    first, second = masks_in(await agent.use("read_file", path="settings.py"))
    await agent.command(f"/secrets allow {first}")
    await host.close(agent.session.id)

    async with Host(env) as later:
        result = await (await reopened(later, agent)).use("read_file", path="settings.py")

    assert (TOKEN in result, masks_in(result)) == (True, [second])
    model.assert_only_grew()


async def test_the_user_lists_allows_and_revokes_a_secret(agent, project):
    (project / "settings.py").write_text(SETTINGS)
    mask, _ = masks_in(await agent.use("read_file", path="settings.py"))

    assert f'STRIPE = "{mask}' in await agent.command("/secrets")
    await agent.command(f"/secrets allow {mask[8:-1]}")
    assert TOKEN in await agent.use("read_file", path="settings.py")
    await agent.command("/secrets revoke all")
    assert TOKEN not in await agent.use("read_file", path="settings.py")


@pytest.mark.parametrize(("mode", "is_shown"), [("ask", True), ("full", False)])
async def test_a_secret_file_is_shown_only_if_the_user_approved_reading_it(
    start, model, project, mode, is_shown
):
    (project / ".env").write_text(DOTENV)
    agent = await start(mode=mode)

    await agent.use("read_file", path=".env")

    assert leaked(model, "plain-old-words", "teal") == (["plain-old-words", "teal"] if is_shown else [])


async def test_what_the_user_types_is_sent_but_a_pasted_block_is_masked(agent, model):
    await agent.prompt(f"Use {TOKEN} for this:\n```\nghp_{RANDOM}\n```", say("Yes."))

    assert leaked(model, TOKEN, RANDOM) == [TOKEN]


@pytest.mark.thorough
def test_what_is_piped_in_beside_a_task_is_masked(cli, model):
    model.play(say("Yes."))

    assert cli("run", "Review this", stdin=SETTINGS).returncode == 0
    assert leaked(model, TOKEN) == []


@pytest.mark.parametrize("how", ["link", "embedded", "selection", "remote", "folder", "symlink"])
async def test_an_attached_secret_file_is_withheld(agent, model, project, how):
    (path := project / ".env").write_text("SIZE=7531\n")
    (link := project / "notes.txt").symlink_to(path)
    attached = {
        "link": Resource(uri=path.as_uri(), name=".env", path=str(path)),
        "embedded": Resource(uri=path.as_uri(), name=".env", path=str(path), text="SIZE=7531"),
        "selection": Resource(uri="editor:selection", name="selection", text="From .env:1:\nSIZE=7531"),
        "remote": Resource(uri="zed:///selection?path=%2Fa%2F.env#L1", name="selection", text="SIZE=7531"),
        "folder": Resource(uri="ssh://lab/home/jo/.kube/config", name="config", text="SIZE=7531"),
        "symlink": Resource(uri=link.as_uri(), name=link.name, path=str(link)),
    }[how]
    model.play(say("Seen."))

    await agent.session.submit([attached, Text(text="Hello")]).result()

    assert leaked(model, "SIZE=7531") == []
    assert f"{attached.name} was not attached" in agent.user.notices()


@pytest.mark.parametrize("text", [SETTINGS, None])
async def test_an_attached_ordinary_file_is_masked(agent, model, project, text):
    (path := project / "settings.py").write_text(SETTINGS)
    model.play(say("Seen."))

    await agent.session.submit(
        [Resource(uri=path.as_uri(), name=path.name, path=str(path), text=text)]
    ).result()

    assert leaked(model, TOKEN, "DEBUG = True") == ["DEBUG = True"]

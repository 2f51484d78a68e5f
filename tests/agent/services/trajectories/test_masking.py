import codecs
import json

import keyring
import pytest

from agent.config.credentials import Credentials
from agent.services.inbox.secrets import store_route_secret
from agent.services.outgoing_secrets import load_secret_detector
from agent.services.trajectories import trajectory
from sessions.ledger.values import Resource, Text
from tests.agent.config.test_settings import MemoryKeyring
from tests.rig.machine import thorough
from tests.rig.model_server import call, calls, say
from tests.rig.scripted_subagents import cast, delegates, does
from tests.rig.wire_formats import Says

RANDOM = "Zq7Lm2Xw9Rt4Bv8Nc3Hd"
DOTENV = f"""# The shop
DEBUG=true
STRIPE={RANDOM} # live
export db_password = 'open (sesame'
DATABASE=postgres://shop:wh1stl3r99@db/shop
PAIR=left:right=centre
LONG="first half
second half"
"""
HIDDEN = (RANDOM, "sesame", "wh1stl3r99", "centre", "half")


async def exported(host, agent):
    return json.dumps([await trajectory(host, agent.session.id, form) for form in ("atif", "sharegpt")])


async def test_the_detector_of_a_host_knows_keys_that_were_never_used(host, env, configure, monkeypatch):
    host.home.credentials.write_text('{"groq": "in-the-file, and-another"}')
    monkeypatch.setattr(keyring.core, "_keyring_backend", MemoryKeyring())
    Credentials(host.home, {}).store("openai", "in-the-keyring")
    configure(
        'providers.lab = {base_url = "http://127.0.0.1:1", key_variable = "LAB"}\n'
        'mcp_servers.one = {command = "true", env = {ONE_TOKEN = "of-a-server"}}'
    )
    env |= {"OPENAI_API_KEY": "in-its-place", "LAB": "of-a-provider", "DB_PASS": "swordfish"}
    env |= {"PGPASSWORD": "postgres", "SSH_KEY_PATH": "/keys/id_25519", "TOKEN_LIMIT": "10000000"}
    secrets = "in-the-file and-another in-the-keyring in-its-place of-a-provider of-a-server swordfish"
    plain = "postgres /keys/id_25519 10000000"

    assert (await load_secret_detector(host)).redact(f"{secrets} {plain}") == "[masked] " * 7 + plain


async def test_the_detector_of_a_host_knows_the_secrets_of_webhooks(host, env, configure):
    configure("webhooks.a = {kind = 'hmac', secret_variable = 'HOOK'}")
    env["HOOK"] = "in a variable"
    store_route_secret("b", "stored, with+signs=", host.credentials)

    assert (await load_secret_detector(host)).redact(
        "in a variable|stored, with+signs="
    ) == "[masked]|[masked]"


async def test_an_argument_with_a_secrets_name_is_masked(host, agent):
    await agent.prompt("go", call("log_in", user="joanna", password="swordfish"), say("No."))

    text = await exported(host, agent)

    assert ("swordfish" in text, "joanna" in text) == (False, True)


@pytest.mark.thorough
async def test_a_locked_keyring_is_a_warning(agent, home, cli):
    (home / "credentials.json").write_text('{"groq": null}')

    done = cli("sessions", "export", agent.session.id, "--format", "atif")

    assert (done.returncode, json.loads(done.stdout)["session_id"]) == (0, agent.session.id)
    assert "The key for groq is in the system keyring, which did not open" in done.stderr


async def test_secrets_are_masked_in_every_part_of_a_session_and_its_subagents(host, env, agent, model):
    env["SHOP_SECRET"] = secret = 'qu"öte-zebra'
    escaped = json.dumps({"path": secret, secret: [{"password": "otter2024"}]})
    cast(
        model,
        Lead=[calls(("read_file", escaped), ("read_file", escaped[:-1])), delegates(f"Child {secret}")],
        Child=[does("search", pattern=secret), Says(f"{secret} otter2024", thought=secret)],
    )
    await agent.prompt(f"Lead {secret}")

    text = await exported(host, agent)

    assert ("zebra" in text, "otter" in text, "Child [masked]" in text) == (False, False, True)


async def test_a_secret_that_is_one_of_the_formats_words_leaves_the_format_whole(host, env, agent):
    env |= {"A_PASSWORD": "timestamp", "B_PASSWORD": "end_turn"}
    await agent.prompt("It is timestamp.", say("Yes."))

    row = await trajectory(host, agent.session.id, "sharegpt")

    assert (row["conversations"][1]["value"], row["completed"]) == ("It is [masked].", True)


@pytest.mark.parametrize(
    "how",
    [
        ("read_file", {"path": ".env"}),
        *thorough(
            ("read_file", {"path": "windows.env"}),
            ("read_file", {"path": "wide.env"}),
            ("write_file", {"path": ".env.local", "content": DOTENV}),
            ("run_command", {"command": "cat .env"}),
        ),
    ],
)
async def test_the_values_of_a_dotenv_file_are_masked_also_where_they_recur(host, agent, project, how):
    (project / ".env").write_text(DOTENV)
    (project / "windows.env").write_bytes(codecs.BOM_UTF8 + DOTENV.replace("\n", "\r\n").encode())
    (project / "wide.env").write_text(DOTENV, encoding="utf-16")
    await agent.prompt("go", calls(how), say(f"It has {RANDOM} and wh1stl3r99."), say("Unchecked."))

    text = await exported(host, agent)

    assert [each for each in HIDDEN if each in text] == []
    assert all(each in text for each in ("DEBUG=true", "STRIPE=[masked]", "It has [masked] and [masked]."))


@pytest.mark.thorough
async def test_an_attached_dotenv_file_is_masked(host, agent, project):
    (path := project / ".env").write_text(DOTENV)
    agent.model.play(say("Seen."))
    agent.session.journal.mask_entry = None  # as in a session from before such files were withheld
    attached = Resource(uri=path.as_uri(), name=".env", path=str(path), text=DOTENV)
    await agent.session.submit([attached, Text(text="size=large")]).result()

    text = await exported(host, agent)

    assert [each for each in HIDDEN if each in text] == []
    assert ("STRIPE=[masked]" in text, "size=large" in text) == (True, True)


@pytest.mark.thorough
async def test_code_and_examples_beside_a_dotenv_file_are_spared(host, agent, project):
    (project / ".env").write_text(f"STRIPE={RANDOM}\n")
    (project / ".env.example").write_text("REGION=north\n")
    (project / "app.py").write_text("WIDTH = wide\nmode=fast\n")
    steps = [call("run_command", command=each) for each in ("grep -Hn = .env app.py", "cat .env app.py")]
    await agent.prompt("go", *steps, call("read_file", path=".env.example"), say("Seen."))

    text = await exported(host, agent)

    assert (RANDOM in text, ".env:1:STRIPE=[masked]" in text, "REGION=north" in text) == (False, True, True)
    assert (text.count("WIDTH = wide"), text.count("mode=fast")) == (4, 4)

import codecs
import json
from urllib.parse import quote

import keyring
import pytest

from agent.credentials import Credentials
from agent.inbox.secrets import store_secret
from agent.masking import Masker, masker_for
from agent.trajectories import trajectory
from sessions.values import Resource, Text
from tests.agent.test_settings import MemoryKeyring
from tests.rig.cast import cast, delegates, does
from tests.rig.machine import thorough
from tests.rig.model_server import call, calls, say
from tests.rig.wires import Says

RANDOM = "Zq7Lm2Xw9Rt4Bv8Nc3Hd"
LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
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


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("use {}.", f"sk-ant-{RANDOM}"),
        (r'"one\n{}"', f"ghp_{RANDOM}"),
        ("use {}.", f"sk_live_{RANDOM}"),
        ("jwt {} ok", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("-H 'Authorization: Bearer {}'", RANDOM),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("postgres://{}@db/shop", "shop:hunter"),
        ("redis://{}@cache", ":hunter"),
        ("a\n{}\nb", f"{BEGIN}\n{LINE}\nAb==\n{END}"),
        ("1\t{}", f"{BEGIN}\n2\tProc-Type: 4,ENCRYPTED\n3\t{LINE}\n4\t{END}"),
        ('"private_key": "{}"', rf"{BEGIN}\n{LINE}\n{END}"),
        (BEGIN + "\n{}\n[cut]", LINE),
        ("9\t{}\n10\t" + END, LINE),
        ("3\tDB_PASSWORD={}\nDEBUG=1", "swordfish"),
        ("export API_KEY='{}'", "two words"),
        ("docker run -e GH_TOKEN={} image", "abc"),
        (r'"A=1\nAPP_SECRET={}\nB=2"', "swordfish"),
        ('client(api_key="{}")', "abc123def"),
        (r"{{\"password\": \"{}\"}}", "hunter2024"),
        ("aws_secret_access_key = {}", "wJalr/K7MDENG/bPxRfi"),
        ("  password: {}", RANDOM),
        ("MAPS_KEY={}", RANDOM),
        ('password = "{}"', "swordfish"),
        ('password = "{}" # mine', r"sword\"fish"),
        ("  POSTGRES_PASSWORD: {}\n  A: b", "swordfish"),
        ("password:   {}", "hunter2024"),
        ("export DB_PASSWORD={}; run", "swordfish"),
        ("DB_PASSWORD={}&&run", "sword&fish"),
        ("?token={}&page=2", RANDOM),
        ("<password>{}</password>", "swordfish"),
        ("login --token {} --quiet", "abc123def"),
        ("curl -u {} host", "admin:hunter2024"),
        ("postgres://{}@db/shop", "shop:hun@ter"),
        ("AWS_SECRET_ACCESS_KEY={}", f"/{RANDOM}/a"),
        ("DB_PASSWORD='{}'", f"${RANDOM}"),
        pytest.param('token="{}"', RANDOM * 40, id="long and quoted"),
        pytest.param("token={} a", RANDOM * 40, id="long"),
        ("\x1b[01;31m{}\x1b[m", f"ghp_{RANDOM}"),
        *(
            (text, RANDOM)
            for text in (
                'api_key\t=  "{}"',
                'API_KEY: str = "{}"',
                "const apiKey = `{}`",
                'SECRET = b"{}"',
                "'api_key' => '{}',",
                'os.environ["API_KEY"] = "{}"',
                'os.getenv("API_KEY", "{}")',
                "{{token: {}, a: 1}}",
                "7\t- name: DB_PASSWORD\n8\t  value: {}",
                "machine a login b password {}",
                '"auth": "{}"',
                "client-key-data: {}",
                "Server=a;Pwd={};",
                'cache_key="a b token={}"',
                "Authorization: token {}",
                "https://{}@example.org/a.git",
            )
        ),
        ("-H 'Cookie: {}'", f"id={RANDOM}; a=b"),
    ],
)
def test_a_secret_is_told_by_its_shape_or_its_name(text, secret):
    assert Masker([])(text.format(secret)) == text.format("[masked]")


@pytest.mark.parametrize(
    "code",
    [
        'API_KEY = os.environ["API_KEY"]',
        "API_KEY=os.getenv('API_KEY')",
        "configure(SECRET_KEY=secret, API_TOKEN=settings.token)",
        "client(api_key=api_key, max_tokens=4096, token=oauth2_token)",
        'TOKEN=$(cat file) PASSWORD="${PASSWORD}" API_KEY=<yours> SECRET=',
        'MAX_TOKENS=100000 SORT_KEY=name PRIMARY_KEY="id" EOS_TOKEN="</s>" USE_TOKEN=true',
        "if PASSWORD==other: secret: Ed25519PrivateKey = load()",
        '<li key="item-12345"> {"key": "user_12345", "token": "identifier"}',
        "from hub import hf_hub_download_with_retry",
        '<div class="sk-fading-circle-bounce">',
        "It uses Bearer authentication.",
        'f"postgres://{user}:{password}@db" redis://${USER}:${PASS}@cache',
        f'pem = "{BEGIN}" + wrap(key_in_base64) + "{END}"',
        '["http://localhost:8080","jo@example.org"] http://localhost:3000?to=jo@example.org',
        "def sign(private_key: MLDSA44Ed25519PrivateKey, password: str, secret: bytes = b''):",
        "password: string\nDB_PASSWORD: str\npassword = hashed\ntoken: oauth2_token",
        '{"password": "Password", "secret": "client_secret", "passphrase": "Mot de passe"}',
        'input("Password: ") + read("again")',
        "credentials(api_base=None, api_key=api_key)[1]",
        'pick("token", "sha256sum") # The token sha256sum is next.',
        "sk-ecdsa-sha2-nistp256 docker run -u 1000:1000",
        "PWD=/home/jo/app PASS: t/basic1.sh",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
    ],
)
def test_ordinary_code_stays_as_it_is(code):
    assert Masker([])(code) == code


def test_a_known_secret_is_masked_however_it_is_escaped():
    secret = 'pä"ss\\wo/rd'
    once = json.dumps(secret)

    assert Masker([secret])(f"{secret} {quote(secret, safe='')} {once} {json.dumps(once)}") == (
        r'[masked] [masked] "[masked]" "\"[masked]\""'
    )


async def test_the_masker_of_a_host_knows_keys_that_were_never_used(host, env, configure, monkeypatch):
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

    assert (await masker_for(host))(f"{secrets} {plain}") == "[masked] " * 7 + plain


async def test_the_masker_of_a_host_knows_the_secrets_of_webhooks(host, env, configure):
    configure("webhooks.a = {kind = 'hmac', secret_variable = 'HOOK'}")
    env["HOOK"] = "in a variable"
    store_secret("b", "stored, with+signs=", host.credentials)

    assert (await masker_for(host))("in a variable|stored, with+signs=") == "[masked]|[masked]"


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
@pytest.mark.parametrize("content", [DOTENV, None])
async def test_an_attached_dotenv_file_is_masked(host, agent, project, content):
    (path := project / ".env").write_text(DOTENV)
    agent.model.play(say("Seen."))
    attached = Resource(uri=path.as_uri(), name=".env", path=str(path), text=content)
    await agent.session.submit([attached, Text(text="size=large")]).ending()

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

import keyring
import pytest
from keyring.backend import KeyringBackend

from agent.base.errors import ConfigError, NoModelError
from agent.config.credentials import Credentials
from agent.config.home import Home
from agent.config.load import load_settings

CONFIG = '# café\nmodel = "openai/x"\nmode = "auto"\n\n[limits]\nmodel_calls = 7\n'


def load(home, data, environ=None, cwd=None):
    (home / "config.toml").write_bytes(data)
    return load_settings(Home(home, home), environ or {}, cwd)


@pytest.mark.parametrize(
    "data",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CONFIG.encode("cp1252"),
        CONFIG.replace("auto", "Auto").replace("limits", "Limits").encode(),
    ],
)
def test_config_means_the_same_however_it_is_saved(home, data):
    assert load(home, data) == load(home, CONFIG.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('models = [\n"a/b",\n]\nmode = "wild"', "line 4, key mode: Input should be 'plan'"),
        ('\nmodl = "a/b"', "line 2, key modl: no such setting; did you mean model"),
        ("[limits]\n# none\nmodel_calls = 0", "line 3, key limits.model_calls"),
        ('[providers.mine]\nbase_url = "localhost"', "line 2, key providers.mine.base_url"),
        ('\nmodels = [\n"a/b",\n3]', "line 2, key models"),
        ("\n\nmodel = openai/x\n", "line 3: .* model = openai/x"),
    ],
)
def test_a_bad_config_names_file_key_and_line(home, text, message):
    with pytest.raises(ConfigError, match=f"config.toml, {message}"):
        load(home, text.encode())


def test_the_environment_wins_and_a_bad_variable_is_named(home):
    assert load(home, CONFIG.encode(), {"TALARIA_MODEL": "openai/y"}).settings.model == "openai/y"
    with pytest.raises(ConfigError, match="TALARIA_CONTEXT_TOKENS=lots"):
        load(home, b"", {"TALARIA_CONTEXT_TOKENS": "lots"})


def test_a_project_can_tighten_but_not_loosen_or_redirect(home, project):
    (project / ".talaria").mkdir()
    config = project / ".talaria" / "config.toml"
    config.write_text(
        'mode = "full"\nmodel = "x/y"\nproviders.x.base_url = "http://x"\nlimits.model_calls = 8'
    )
    loose = load(home, CONFIG.encode(), cwd=project)
    config.write_text('mode = "plan"\nlimits.model_calls = 6')
    strict = load(home, CONFIG.encode(), cwd=project)

    assert loose.settings == load(home, CONFIG.encode()).settings
    assert "limits.model_calls, mode, model, providers" in loose.warnings[0]
    assert (strict.settings.mode, strict.settings.limits.model_calls, strict.warnings) == ("plan", 6, ())


async def test_a_usual_key_or_a_local_server_is_all_the_set_up_needed(host, env, home, model):
    async def found():
        return await host.find_model((await host.settings()).settings)

    model.listing = [{"id": "text-embedding"}, {"id": "coder"}]
    del env["TALARIA_MODEL"]
    assert await found() == "openai/coder"
    del env["OPENAI_BASE_URL"]
    with pytest.raises(NoModelError):
        await found()

    # Every local provider is pointed at our own server, so that no other port is tried.
    names = ("ollama", "lmstudio", "llamacpp", "vllm")
    (home / "config.toml").write_text(
        "".join(f'providers.{name}.base_url = "{model.url}"\n' for name in names)
    )
    assert await found() == "ollama/coder"
    env["DEEPSEEK_API_KEY"] = "key"
    assert (await found()).startswith("deepseek/")


class MemoryKeyring(KeyringBackend):
    priority = 1

    def __init__(self):
        self.keys = {}

    def get_password(self, service, username):
        return self.keys.get(username)

    def set_password(self, service, username, password):
        self.keys[username] = password

    def delete_password(self, service, username):
        del self.keys[username]


def test_a_key_goes_to_the_keyring_where_there_is_one(home, monkeypatch):
    ring = MemoryKeyring()
    monkeypatch.setattr(keyring.core, "_keyring_backend", ring)
    credentials = Credentials(Home(home, home), {})

    assert credentials.store("openai", "secret") == "the system keyring"
    assert "secret" not in (home / "credentials.json").read_text()
    assert credentials.keys("openai", ["OPENAI_API_KEY"]) == ["secret"]
    credentials.forget_all()
    assert (ring.keys, credentials.has_key("openai", [])) == ({}, False)


def test_logging_out_keeps_the_secrets_of_webhooks_and_chat_apps(home, monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", ring := MemoryKeyring())
    credentials = Credentials(Home(home, home), {})
    for entry in ("openai", "webhook:ci", "gateway:slack"):
        credentials.store_secret(entry, "secret")

    credentials.forget_all()

    assert len(ring.keys) == 2
    assert credentials.secret("webhook:ci", "") == credentials.secret("gateway:slack", "") == "secret"


class LockedKeyring(MemoryKeyring):
    def get_password(self, service, username):
        raise keyring.errors.KeyringLocked("it is locked")


def test_logging_out_with_a_locked_keyring_removes_the_other_keys_and_names_the_rest(home, monkeypatch):
    (home / "credentials.json").write_text('{"groq": null, "openai": "in-plain-text"}')
    monkeypatch.setattr(keyring.core, "_keyring_backend", LockedKeyring())
    credentials = Credentials(Home(home, home), {})

    with pytest.raises(ConfigError, match="keyring still has the keys for groq"):
        credentials.forget_all()

    assert (home / "credentials.json").read_text() == '{"groq": null}'
    monkeypatch.setattr(keyring.core, "_keyring_backend", MemoryKeyring())
    credentials.forget_all()
    assert not (home / "credentials.json").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('model = "gpt4"', "line 2, key model: a model is named provider/name"),
        ("[providers.lab]", "line 2, key providers.lab: .* needs a base_url"),
        ('providers.lab.base_url = "http://lab:99999"', "line 2, key providers.lab.base_url: Port"),
    ],
)
def test_a_model_or_provider_that_cannot_work_is_named_with_its_line(tmp_path, text, expected):
    (tmp_path / "config.toml").write_text(f"\n{text}\n")

    with pytest.raises(ConfigError, match=expected):
        load_settings(Home(tmp_path, tmp_path), {})

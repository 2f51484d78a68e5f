import asyncio
import sqlite3
import threading

import pytest
from starlette.responses import Response

from agent.base.errors import ConfigError
from agent.config.load import load_settings
from agent.services.inbox.secrets import store_route_secret
from sessions.stores import inbox
from talaria.frontends.serve.webhooks import routes
from tests.rig.machine import query
from tests.talaria.frontends.serve.webhooks.sending import SECRET, signed


@pytest.mark.parametrize(("kind", "secret"), [("hmac", ""), ("github", " \n"), ("discord", "a bot's token")])
async def test_no_usable_secret_means_no_route(site, kind, secret):
    hook = await site(kind, secret=secret)
    assert (await hook.post(b"{}", signed(b"{}", secret))).status_code == 404
    assert hook.told[0].startswith("hook: no route.")


async def test_a_stored_secret_is_used_whole(site, host):
    store_route_secret("hook", SECRET, host.credentials)
    hook = await site(secret="")
    assert (await hook.post(b"{}", signed(b"{}", SECRET.split(",")[0]))).status_code == 401
    assert (await hook.send({})).status_code == 200


@pytest.mark.parametrize("trusted", [None, False, True])
async def test_a_project_cannot_add_a_route_or_a_rule(site, host, project, trusted):
    await site()
    (project / ".talaria").mkdir()
    (project / ".talaria" / "config.toml").write_text(
        "[webhooks.hook]\nkind = 'hmac'\nrules.a = {prompt = 'p', cwd = '~'}\n[webhooks.new]\nkind = 'hmac'"
    )
    loaded = load_settings(host.home, {}, project, trusted=trusted)
    assert {name: hook.rules for name, hook in loaded.settings.webhooks.items()} == {"hook": {}}
    assert "webhooks. They belong in" in loaded.warnings[0]
    assert loaded.awaiting_trust == ()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (
            "[rule.a]\npromt = 'x'",
            "line 6, key webhooks.hook.rules.a.promt: .* did you mean prompt",
        ),
        ("[rule.a]", "line 4, key webhooks.hook.rules.a: a rule has either a prompt"),
        ("rules.a = {prompt = 'x', cwd = 'code'}", "rules.a.cwd: give the whole path"),
        ("secret = 'x'", "no such setting.*secret_variable"),
        ("[webhooks.'a/b']\nkind = 'hmac'", "line 4, key webhooks.a/b.*letters, digits"),
    ],
)
async def test_a_wrong_setting_is_named_with_its_line(site, host, settings, fault):
    (await site()).configure(settings)
    with pytest.raises(ConfigError, match=fault):
        await host.settings()


async def test_a_body_is_refused_as_soon_as_it_is_too_large(site):
    hook, sent = await site(settings="body_bytes = 100"), []

    async def chunks():
        for number in range(1000):
            sent.append(number)
            yield b"x" * 40

    assert (await hook.post(chunks(), {})).status_code == 413
    assert len(sent) == 3
    assert [(await hook.send(b"x" * size)).status_code for size in (101, 100)] == [413, 200]


async def test_an_address_may_end_in_a_slash(site):
    answer = await (await site()).client.post("/webhooks/hook/", content=b"{}", headers=signed(b"{}"))
    assert answer.json()["replay"] is False


async def test_requests_that_are_slow_to_read_hold_up_no_other_route(site, monkeypatch):
    slow, other, released = await site("email"), await site(), threading.Event()
    monkeypatch.setitem(routes.VERIFIERS, "email", lambda _: Response(str(released.wait(30))))
    waiting = asyncio.gather(*(slow.post(b"", {}) for _ in range(40)))
    await asyncio.create_task(other.send({}))
    released.set()
    assert {each.text for each in await waiting} == {"True"}


async def test_a_body_that_stalls_times_out(site, monkeypatch):
    monkeypatch.setattr(routes, "BODY_TIMEOUT_S", 0.01)

    async def chunks():
        yield b"{"
        await asyncio.Event().wait()

    assert (await (await site()).post(chunks(), {})).status_code == 408


async def test_forgeries_and_replays_use_up_no_allowance_and_a_refused_request_may_come_again(site, home):
    hook, first = await site(settings="per_minute = 2"), signed(b"1")
    for _ in range(5):
        await hook.post(b"1", first)
        await hook.post(b"2", first)
    assert (await hook.send(2)).status_code == 200
    third = signed(b"3")
    refused = await hook.post(b"3", third)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")
    assert sum("refused with 401" in line for line in hook.told) == 1

    query(home, "UPDATE inbox_seen SET received = '2020' || substr(received, 5)")
    await hook.post(b"3", third)
    assert [each.payload for each in await hook.contents()] == [1, 2, 3]


async def test_copies_that_arrive_together_are_stored_once(site):
    hook, headers = await site(), signed(b"{}")
    answers = await asyncio.gather(*(hook.post(b"{}", headers) for _ in range(8)))
    assert sorted(each.json()["replay"] for each in answers) == [False] + [True] * 7


async def test_what_could_not_be_stored_is_not_acknowledged_nor_taken_for_a_replay(site, monkeypatch):
    hook, headers = await site(), signed(b"{}")

    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(inbox, "_forget_old_keys", fail)
        assert (await hook.post(b"{}", headers)).status_code == 503
    assert (await hook.post(b"{}", headers)).json()["replay"] is False


async def test_the_inbox_is_bounded_but_drops_nothing_unsorted_and_remembers_longer(site, home, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_REMEMBERED_KEYS", 6)
    hook, first = await site(settings="keep = 2"), signed(b"0")
    await hook.post(b"0", first)
    assert [(await hook.send(number)).status_code for number in (1, 2)] == [200, 503]
    await hook.sorted()
    for number in range(2, 6):
        await hook.sorted(number)
    assert [each.payload for each in await hook.contents()] == [3, 4, 5]
    assert (await hook.post(b"0", first)).json()["replay"]
    for number in range(6, 10):
        await hook.sorted(number)
    assert query(home, "SELECT count(*) FROM inbox_seen") == [(6,)]

import asyncio
import json

import pytest

from agent.features.memory.selection import search_facts
from agent.features.memory.validation import validate_memory_text
from agent.transcript.frontend import ApprovalDecision
from sessions.ledger.ledger import Ledger
from sessions.reports.receipts import receipts_of
from sessions.stores.memories import Fact, MemoryEdit, MemoryEditError
from sessions.stores.proposals import ProposalStore
from tests.rig.model_server import say
from tools.secrets.detector import SecretDetector

NOBODY = ApprovalDecision("unavailable", "nobody", "there is no terminal")
thorough = pytest.mark.thorough


def last_receipt(agent):
    return receipts_of(agent.session.id, agent.session.journal.history.stored)[-1]


async def test_an_approved_memory_reaches_the_next_session_and_a_rejected_one_never_does(agent, start, store):
    agent.user.choices = ["once", "reject", NOBODY]
    for text in ("Use tabs.", "Push to main.", "Skip the tests."):
        await agent.use("memory", action="add", text=text)
    assert [a.card.code for a in agent.user.approvals][:2] == ["+ Use tabs.", "+ Push to main."]
    assert "Use tabs" not in agent.model.requests[-1]["messages"][0]["content"]

    later = await start()
    await later.use("memory", action="search", text="main tests tabs")
    await later.use("search_sessions", words="main")

    sent = json.dumps(agent.model.requests[-1])
    assert "Use tabs." in agent.model.requests[-1]["messages"][0]["content"]
    assert "Push to" not in sent
    assert "Skip the" not in sent
    (change,) = await store.changes()
    assert (change.who, change.session, change.old) == ("the test", agent.session.id, None)
    assert [(u.how, u.session) for u in await store.uses()] == [
        (how, later.session.id) for how in ("frozen", "recalled")
    ]
    assert last_receipt(later).memories == (change.memory,)


@thorough
@pytest.mark.parametrize("mode", ["plan", "ask", "auto", "full"])
async def test_every_change_asks_in_every_mode(mode, start, remember, store):
    agent, memory = await start(mode), await remember("Old.")
    agent.user.choices = ["always"]
    await agent.use("memory", action="replace", id=memory, text="New.")
    await agent.use("memory", action="remove", id=memory)
    assert [(a.card.code, a.always) for a in agent.user.approvals] == [("- Old.\n+ New.", ""), ("- New.", "")]
    assert await store.facts() == []


async def test_a_project_has_its_own_memories_and_the_users(agent, remember, tmp_path):
    theirs = await remember("Deploy on Fridays.", folder=tmp_path)
    await remember("Answer in Dutch.", user=True)
    assert "No memory here" in await agent.use("memory", action="remove", id=theirs)
    assert "Dutch" in agent.model.requests[-1]["messages"][0]["content"]
    assert "Fridays" not in json.dumps(agent.model.requests)


@thorough
async def test_a_link_to_a_project_is_that_project(host, project, remember, model, start, tmp_path):
    await remember("Use tabs.")
    (tmp_path / "link").symlink_to(project)
    agent = await start()
    agent.session = await host.create(agent.user.make_frontend, str(tmp_path / "link"))
    await agent.prompt("hello", say("hi"))
    assert "Use tabs." in model.requests[-1]["messages"][0]["content"]


async def test_the_prompt_holds_a_bounded_part_and_search_finds_the_rest(configure, start, remember):
    configure("memory.prompt_chars = 150")
    oldest, _ = (
        await remember("数据库迁移用 alembic, and never by hand-made SQL"),
        await remember("Answer in Dutch.", user=True),
    )
    for number in range(8):
        await remember(f"Service {number} listens on its own port.")
    agent = await start()

    assert "alembic" in await agent.use("memory", action="search", text="如何迁移")
    system = agent.model.requests[0]["messages"][0]["content"]
    assert "Dutch" in system
    assert "alembic" not in system
    assert "Not shown: 8 more" in system
    assert oldest in last_receipt(agent).memories


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("CAFE", 0),
        ("migrations", 1),
        ("c++ -> (", 2),
        ("테스트", 3),
        ("ｍｉｇｒａｔｅ migration", 1),
        ("fé", None),
    ],
)
def test_search_takes_words_as_people_write_them(query, found):
    texts = ["The café opens late", "Each migration is final", "C++ uses -> here", "테스트를 먼저 실행"]
    facts = [Fact(str(place), "user", text) for place, text in enumerate(texts)]
    assert search_facts(facts, query) == ([] if found is None else [facts[found]])


@thorough
async def test_a_full_store_says_so_and_keeps_what_waits(configure, start, remember, proposals):
    configure("memory.most_per_scope = 1\nmemory.most_pending = 1")
    agent = await start()
    agent.user.choices = [NOBODY, NOBODY]
    assert "talaria memory review" in await agent.use("memory", action="add", text="One.")
    assert "memory.most_pending" in await agent.use("memory", action="add", text="Two.")
    await remember("Three.")

    assert "memory.most_per_scope" in await agent.use("memory", action="add", text="Four.")
    assert "is full" in await agent.command("/memory")
    assert [proposal.new for proposal in await proposals.pending("memory")] == ["One."]


async def test_a_proposal_never_overwrites_what_changed_meanwhile(agent, remember, store, proposals):
    memory = await remember("Port 80.")
    agent.user.choices = [NOBODY]
    await agent.use("memory", action="replace", id=memory, text="Port 81.")
    await agent.use("memory", action="replace", id=memory, text="Port 82.")

    assert "changed meanwhile" in await agent.command("/memory")
    assert [fact.text for fact in await store.facts()] == ["Port 82."]
    assert await proposals.pending("memory") == []


async def test_of_two_who_decide_a_proposal_only_one_counts(host, proposals):
    proposal, other = await proposals.add("skill", "user", "x", None, "text", None), Ledger(host.home.ledger)
    applied = []
    answers = await asyncio.gather(
        proposals.decide(proposal.id, "approved", "one", lambda *_: applied.append("one")),
        ProposalStore(other.database).decide(
            proposal.id, "approved", "two", lambda *_: applied.append("two")
        ),
    )
    await other.close()
    assert sorted(answers) == [False, True]
    assert applied == [(await proposals.get(proposal.id)).decided_by]


@thorough
async def test_what_is_forgotten_is_taken_back_from_a_session_that_has_it(
    agent, remember, store, next_prompt
):
    gone, changed, _ = [await remember(text) for text in ("Use tabs.", "Port 80.", "Be brief.")]
    await agent.prompt("hello", say("hi"))
    assert "Forgot" in await agent.command(f"/memory forget {gone.upper()}")
    await store.change(
        MemoryEdit((await store.get(changed)).scope, changed, "Port 80.", "Port 81."), 9, "the test"
    )

    assert await agent.use("memory", action="search", text="tabs") == "No memory fits."
    await agent.prompt("again", say("hi"))
    later = json.dumps(agent.model.requests[-1]["messages"][1:])
    assert (later.count(f"{gone} forgotten"), later.count("Port 81."), later.count("brief")) == (1, 1, 0)
    agent.model.assert_only_grew()
    assert "Use tabs" not in await next_prompt()


@thorough
async def test_a_recalled_memory_is_taken_back_too(configure, start, remember):
    configure("memory.prompt_chars = 0")
    memory, agent = await remember("Use tabs."), await start()
    await agent.use("memory", action="search")
    await agent.command(f"/memory forget {memory}")
    await agent.prompt("again", say("hi"))
    assert f"{memory} forgotten" in json.dumps(agent.model.requests[-1]["messages"][-1])


@thorough
async def test_undo_leaves_an_approved_memory(agent, next_prompt):
    await agent.use("memory", action="add", text="Use tabs.", scope="user")
    await agent.command("/undo")
    assert "user] Use tabs." in await next_prompt()


@thorough
async def test_a_cancelled_review_leaves_the_proposal_waiting(agent, proposals):
    async def cancel():
        raise asyncio.CancelledError

    agent.user.choices = [NOBODY, cancel]
    await agent.use("memory", action="add", text="<b>Use</b> *tabs*.")
    assert (await agent.prompt("/memory")).reason == "cancelled"
    assert len(await proposals.pending("memory")) == 1
    assert r"(project): \<b\>Use\</b\> \*tabs\*." in await agent.command("/memory")


@pytest.mark.parametrize(
    "text",
    [
        "The key is sk-abcdefghijklmnop1234",
        "db password: hunter2hunter2",
        "postgres://app:letmein@db/app",
        "Send Bearer abc123def456",
        "-----BEGIN RSA PRIVATE KEY----- MIIE",
        "Use own-secret-1 to log in",
        "Use tabs\u200b",
        "Use ta\u200dbs",
        "Use \u202etabs",
        "Fine\U000e0041",
        "Fine \x1b[2K",
        "\u2764\ufe0f\ufe0f\ufe01",
        " \n",
        "x" * 101,
    ],
)
def test_a_secret_or_hidden_text_is_refused(text):
    with pytest.raises(MemoryEditError):
        validate_memory_text(text, 100, SecretDetector(["own-secret-1"]))


@pytest.mark.parametrize(
    "text",
    [
        "The API uses Bearer authentication.",
        "The token is in S3_UPLOAD_TOKEN, and the password is rotated.",
        "token: S3_UPLOAD_TOKEN",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "Tag with \u2764\ufe0f\u200d\U0001f525",
    ],
)
def test_ordinary_text_is_kept_as_written(text):
    assert validate_memory_text(f"\ufeff{text}\r\n", 100, SecretDetector()) == text

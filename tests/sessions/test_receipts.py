import pytest

from sessions.ledger import hash_chain
from sessions.reports.receipts import receipts_of
from sessions.reports.stats import Stats
from sessions.reports.verify import problem_against_receipts, read_chain
from tests.rig.machine import query
from tests.rig.model_server import Refusal, call, calls, delta, finish, say

SWAP = (
    "UPDATE entries SET ({0}) = (SELECT {0} FROM copy WHERE copy.seq = 11 - entries.seq) WHERE seq IN (4, 7)"
)


def receipts(agent):
    return receipts_of(agent.session.id, agent.session.journal.history.stored)


@pytest.fixture
async def busy(start, project):
    (project / "AGENTS.md").write_text("Be kind.")
    agent = await start("ask")
    agent.user.choices = ["once", "always", "reject"]
    priced = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3, "cost": 0.25}}
    first = calls(
        ("run_command", {"command": "echo hi; sync; exit 3"}), ("write_file", {"path": "a", "content": "a"})
    )
    await agent.prompt("one?", first, [delta(content="Done."), *finish("stop")[:1], priced, "[DONE]"])
    await agent.prompt("two", call("run_command", command="touch x"))
    await agent.prompt("three", Refusal(400))
    return agent


async def test_a_receipt_says_what_happened_and_who_allowed_it(busy, project):
    one, two, three = receipts(busy)

    assert [(c.tool, c.status, c.approval.choice, c.allowed_by, c.backend) for c in one.calls()] == [
        ("run_command", "failed", "once", "the test", "local"),
        ("write_file", "done", "always", "the test", "local"),
    ]
    assert (one.calls()[0].input, one.calls()[0].output) == (
        '{"command": "echo hi; sync; exit 3"}',
        "hi\n[exit code 3]",
    )
    assert [(change.path, change.before) for change in one.files] == [(str(project / "a"), None)]
    assert (one.usage.input_tokens, one.usage.output_tokens, one.usage.cost_usd) == (107, 23, 0.25)
    assert one.instructions == three.instructions == (str(project / "AGENTS.md"),)
    assert (two.calls()[0].status, two.calls()[0].allowed_by, two.previous_hash) == (
        "rejected",
        None,
        one.hash,
    )
    assert (three.outcome, three.model, three.usage) == ("failed", "openai/mock", None)
    text = await busy.command("/receipt 1")
    assert [
        part for part in (one.hash, "the test answered always", "created `a`", "$0.25") if part not in text
    ] == []


async def test_an_undone_turn_keeps_its_receipt_and_the_undo_gets_one(busy, project):
    before = receipts(busy)
    await busy.command("/rewind 3")

    *kept, undo = receipts(busy)
    assert kept == before
    assert (undo.prompts, undo.model, undo.files[0].after) == (("/rewind 3",), None, None)


async def test_stats_count_each_turn_once(busy, project):
    await busy.command("/help")
    stats = Stats()
    stats.add(receipts(busy) * 2)

    report = stats.groups["model"]["openai/mock"].report()
    assert report == stats.groups["project"][str(project)].report() == stats.groups["role"]["(none)"].report()
    assert (report["turns"], report["outcomes"]) == (3, {"end_turn": 2, "failed": 1})
    assert (report["calls"], report["denied"], report["failure_rate"]) == (3, 1, 0.5)
    assert (report["tools"]["run_command"]["failure_rate"], report["cost_usd"], report["unpriced_steps"]) == (
        1,
        0.25,
        2,
    )


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["UPDATE entries SET body = replace(body, 'hi', 'ho') WHERE seq >= 3"], (3, "altered")),
        (["UPDATE entries SET time = '2020-01-01T00:00:00+00:00' WHERE seq = 5"], (5, "altered")),
        (["UPDATE entries SET body = CAST(x'ff00' AS TEXT) WHERE seq = 5"], (5, "altered")),
        (["UPDATE entries SET hash = x'00', parent = 'x' WHERE seq = 5"], (5, "altered")),
        (["UPDATE entries SET body = replace(body, '?', CAST(x'ff' AS TEXT))"], (1, "altered")),
        (["DELETE FROM entries WHERE seq = 1"], (1, "removed")),
        (["DELETE FROM entries WHERE seq = 5"], (5, "removed")),
        (["DELETE FROM entries WHERE seq >= 9"], (9, "removed")),
        (
            ["DELETE FROM entries WHERE seq = 5", "UPDATE entries SET seq = seq - 1 WHERE seq > 5"],
            (5, "removed"),
        ),
        ([SWAP.format("kind, body")], (4, "reordered")),
        ([SWAP.format("parent, time, kind, body, hash")], (4, "reordered")),
    ],
)
async def test_verify_names_the_first_entry_that_was_tampered_with(busy, host, home, statements, expected):
    assert (await read_chain(host.ledger, busy.session.id))[1] is None
    for statement in ("CREATE TABLE copy AS SELECT * FROM entries", *statements):
        query(home, statement)

    _, fault = await read_chain(host.ledger, busy.session.id)

    assert (fault.seq, fault.what) == expected


async def test_a_kept_receipt_exposes_a_forger_who_makes_new_hashes(busy, host):
    kept, (rows, _) = receipts(busy), await read_chain(host.ledger, busy.session.id)
    forged, previous = [], ""
    for row in rows:
        row = row._replace(body=row.body.replace("exit 3", "exit 0"))
        forged.append(row._replace(hash=(previous := hash_chain.entry_hash(previous, *row[:-1]))))

    assert problem_against_receipts(rows, kept) is None
    assert problem_against_receipts(forged, kept).seq == 3
    assert problem_against_receipts(forged, kept[-1:]).seq == kept[-2].entries[-1].seq
    assert problem_against_receipts(rows[: len(kept[0].entries)], kept).what == "removed"


async def test_text_in_a_receipt_stays_text(agent):
    await agent.prompt(
        "``` [x](http://e)\n# h", call("run_command", command="echo '`'; echo '<img>'"), say("ok")
    )

    text = await agent.command("/receipt")

    assert "```` ``` [x](http://e) # h ````" in text
    assert "`` ` <img> [exit code 0] ``" in text

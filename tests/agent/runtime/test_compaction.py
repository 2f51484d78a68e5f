import re

import pytest

from agent.transcript.compacted_messages import image_hash
from sessions.ledger.entries import Compacted, Result
from sessions.ledger.values import Image, Resource, Text
from sessions.reports.receipts import receipts_of
from tests.rig.host import Driver, User
from tests.rig.machine import thorough
from tests.rig.model_server import STALL, Refusal
from tests.rig.wire_formats import Says

DONE = Says("Done.")
REQUEST = "Rename  every `foo`,\n\tbut NEVER in vendor/ — 拜托."


def sent(request):
    return "\n".join(message["content"] or "" for message in request["messages"])


def read(path, **more):
    return Says(calls=[("read_file", {"path": path, **more})])


def talk(count):
    """Rounds that masking cannot shrink."""
    return [Says(f"Step {n}. " + "word " * 400, calls=[("search", {"glob": f"{n}"})]) for n in range(count)]


@pytest.fixture
def small(start, configure, model, env):
    """A session in a window of 10,000 tokens. The server's replies to summary requests are `summaries`."""

    async def small(*rounds, summaries=(), settings=""):
        env["TALARIA_CONTEXT_TOKENS"], model.window = "10000", 10_000
        configure(settings)
        queues = {True: list(rounds), False: list(summaries)}
        model.otherwise = lambda r: (
            queues["tools" in r] or [DONE if "tools" in r else Says("THE SUMMARY")]
        ).pop(0)
        return await start()

    return small


async def test_old_output_is_masked_first_and_can_be_read_again(small, model, project):
    for number in range(6):
        (project / f"{number}").write_text(f"the text of file {number}\n" * 200)
    agent = await small(*(read(f"{number}") for number in range(6)))

    await agent.prompt(REQUEST)

    assert {entry.method for entry in agent.entries(Compacted)} == {"masked"}
    assert (model.breaks(), "text of file 0" in sent(model.requests[-1])) == (
        len(agent.entries(Compacted)),
        False,
    )
    assert "1\t1\tthe text of file 0" in await agent.use(
        "read_file", path=re.search(r"ledger:\w+", model.results()[0])[0]
    )
    assert "text of file 0" in agent.entries(Result)[0].text
    assert "have not read it" in await agent.use("write_file", path="0", content="")


@pytest.mark.parametrize(
    "summary", [Says("THE SUMMARY"), Refusal(400), *thorough(Says(), Says("THE", reason="length"), [STALL])]
)
async def test_what_matters_survives_word_for_word_whatever_becomes_of_the_summary(
    small, model, project, summary
):
    (project / "sub").mkdir()
    (project / "sub" / "AGENTS.md").write_text("Indent  with\ttabs here.")
    plan = ("update_plan", {"steps": [{"text": "First  this", "status": "in_progress"}]})
    work = Says(
        calls=[
            plan,
            ("write_file", {"path": "sub/new.txt", "content": ""}),
            ("run_command", {"command": "touch made"}),
        ]
    )
    settings = "limits.model_retries = 0\n" + "limits.model_first_token_s = 0.5" * (summary == [STALL])
    agent = await small(DONE, work, *talk(24), summaries=[summary] * 9, settings=settings)
    await agent.prompt("Always answer in French.")
    await agent.session.configure(mode="full", client_prompt="Be terse.")

    assert (await agent.prompt(REQUEST)).answer == "Done."

    last = sent(model.requests[-1])
    kept = (
        REQUEST,
        "Always answer in French.",
        "Indent  with\ttabs here.",
        "Be terse.",
        "[~] First  this",
        "made\nsub/new.txt",
    )
    assert [last.count(text) for text in kept] == [1] * len(kept)
    assert ("THE SUMMARY" in last, "The last steps" in last) == (
        summary == Says("THE SUMMARY"),
        summary != Says("THE SUMMARY"),
    )
    assert 2 <= model.breaks() == len(agent.entries(Compacted)) <= 4
    assert max(map(len, model.bodies)) <= 40_000
    assert "Agent: Step 0." in await agent.use("read_file", path="ledger:transcript")


async def test_a_summary_goes_to_the_fast_model_then_the_strong_one_and_is_paid_for(small, model):
    settings = 'model_roles = {fast = "openai/f", strong = "openai/s"}\n'
    settings += 'model_facts."openai/s" = {input_usd = 0, output_usd = 50_000}'
    agent = await small(*talk(12), summaries=[Refusal(404)], settings=settings)

    ending = await agent.prompt(REQUEST)

    assert [request["model"] for request in model.requests if "tools" not in request] == ["f", "s"]
    assert (
        ending.usage.cost_usd == receipts_of("", agent.session.journal.history.stored)[0].usage.cost_usd == 1
    )


async def test_compact_takes_a_focus_holds_after_a_restart_and_is_undone_with_its_turn(small, model, host):
    agent = await small(*talk(3))
    assert await agent.command("/compact") == "There is nothing to compact."
    await agent.prompt(REQUEST)

    before, after = re.findall(r"\d,\d{3}", await agent.command("/compact the parser's bugs"))
    assert (after < before, "the parser's bugs" in sent(model.requests[-1])) == (True, True)
    await host.close(agent.session.id)
    agent = Driver(await host.open((user := User()).make_frontend, agent.session.id), user, model)
    await agent.prompt("on")
    assert [text in sent(model.requests[-1]) for text in ("THE SUMMARY", REQUEST, "Step 1.")] == [
        True,
        True,
        False,
    ]
    assert re.search(
        r"of 10,000.*replaced by a summary\. You asked", await agent.command("/context"), re.DOTALL
    )

    await agent.command("/rewind 2")
    await agent.prompt("anew")
    assert [message["content"] for message in model.requests[-1]["messages"][1:]] == ["anew"]


async def test_a_prompt_larger_than_the_window_fails_alone(small, model):
    agent = await small()

    assert "takes 10,000" in str((await agent.prompt("word " * 10_000)).error)
    assert ((await agent.prompt("Sorry")).answer, max(map(len, model.bodies)) < 40_000) == ("Done.", True)


async def test_one_round_larger_than_the_window_is_cut_to_fit(small, model, project):
    (project / "big").write_text("a line of text\n" * 5_000)
    reads = Says(calls=[("read_file", {"path": "big", "offset": 1 + 400 * n}) for n in range(10)])
    write = Says(calls=[("write_file", {"path": "new.txt", "content": "word " * 9_000})])
    agent = await small(reads, write)

    assert (await agent.prompt(REQUEST)).answer == "Done."
    assert (
        len([m for m in model.requests[1]["messages"] if "read_file has all in" in (m["content"] or "")])
        == 10
    )
    assert (REQUEST in sent(model.requests[-1]), max(map(len, model.bodies)) < 40_000) == (True, True)


async def test_an_overflow_that_names_no_window_is_compacted_a_few_times_at_most(start, configure, model):
    configure()
    agent, overflow = await start(), Refusal(400, "Your input exceeds the context window of this model.")
    await agent.prompt("first", *talk(5), DONE)

    assert (await agent.prompt(REQUEST, overflow, Says("THE SUMMARY"), DONE)).answer == "Done."
    assert len(model.bodies[-1]) < len(model.bodies[-3]) - 5_000
    model.otherwise, model.bodies = overflow, []
    assert "larger window" in str((await agent.prompt("on")).error)
    assert len(model.bodies) < 8


def files(project, count, lines=200):
    for number in range(count):
        (project / f"{number}").write_text(f"the text of file {number}\n" * lines)
    return [read(f"{number}") for number in range(count)]


async def test_a_request_that_takes_most_of_the_window_leaves_the_rest_usable(small, model, project):
    agent, request = await small(*files(project, 12, 60)), "log " * 5_500

    assert (await agent.prompt(request)).answer == "Done."
    assert (request in sent(model.requests[-1]), max(map(len, model.bodies)) < 40_000) == (True, True)


async def test_a_prompt_that_was_refused_costs_no_history(small, model):
    agent = await small(Says("An answer."))
    for text in ("first", "word " * 10_000, "Sorry"):
        await agent.prompt(text)

    assert (len(model.requests), "An answer." in sent(model.requests[-1])) == (2, True)


async def test_the_latest_requests_image_and_files_stay_and_an_old_image_can_be_read_again(
    small, model, project
):
    (project / "linked").write_text("the linked text")
    agent = await small(DONE, *files(project, 8, 120), *talk(12))
    old, new = (Image(mime_type="image/png", data=data) for data in ("b2xkIG9uZQ==", "bmV3IG9uZQ=="))
    await agent.session.submit([Text(text="See"), old]).result()
    await agent.session.submit(
        [Text(text="Copy"), new, Resource(uri="", name="linked", path="linked")]
    ).result()

    later = [body for body in model.bodies[1:] if b'"tools"' in body]
    assert {entry.method for entry in agent.entries(Compacted)} == {"masked", "summary"}
    assert all(new.data.encode() in body and b"the linked text" in body for body in later)
    await agent.use("read_file", path=f"ledger:{image_hash(old)}")
    assert [old.data.encode() in body for body in (later[-1], model.bodies[-1])] == [False, True]


@pytest.mark.parametrize(("lines", "is_cut"), [(1_300, False), (9_000, True)])
async def test_an_attachment_is_cut_only_if_it_cannot_fit(small, model, lines, is_cut):
    agent = await small()
    await agent.session.submit(
        [Text(text="Why?"), Resource(uri="", name="log", text="a line of log\n" * lines)]
    ).result()

    assert (sent(model.requests[0]).count("a line of log") < lines, len(agent.entries(Compacted))) == (
        is_cut,
        is_cut,
    )
    assert 20_000 < len(model.bodies[0]) < 40_000


async def test_rounds_of_many_reads_do_not_compact_at_every_step(small, model, project):
    reads = [says.calls[0] for says in files(project, 24, 2_000)]
    agent = await small(*(Says(calls=reads[n : n + 2]) for n in range(0, 24, 2)))
    await agent.prompt(REQUEST)

    assert len(agent.entries(Compacted)) <= 5


async def test_compact_gives_up_no_words_when_there_is_no_summary(small, model):
    agent = await small(*talk(1), summaries=[Refusal(404)])
    await agent.prompt(REQUEST)

    assert "No summary was to be had" in await agent.command("/compact")
    await agent.prompt("on")
    assert "word " * 399 in sent(model.requests[-1])

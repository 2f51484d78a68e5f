import pytest

from agent.base.errors import BadRequestError
from agent.config.projects import Project
from agent.config.roles import Role
from agent.config.toolsets import BUILT_IN_TOOLSETS, CORE_TOOLSETS
from agent.runtime import result_schema
from agent.subagents.role_loader import RoleLoader
from tests.rig.machine import require
from tests.rig.scripted_subagents import cast, delegates, does, requests_of, told
from tests.rig.wire_formats import Says

CORE_TOOLS = [name for names in CORE_TOOLSETS.values() for name in names]
COUNTER = """---
description: counts things
model: fast
tools: read_file, search
max_iterations: 5
schema:
  type: object
  properties: {count: {type: integer}}
  required: [count]
---
You count, café.
"""


@pytest.fixture
def write(home):
    def write(name, text, folder=home, encoding="utf-8"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(encoding))

    return write


@pytest.fixture
def library(host, project):
    async def library():
        return await host.roles.library(await host.settings(str(project)), str(project))

    return library


async def test_the_tool_names_that_roles_may_use_are_those_that_a_session_has(agent, model):
    await agent.prompt("go", Says("ok"))

    assert {tool["function"]["name"] for tool in model.requests[0]["tools"]} >= set(CORE_TOOLS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_role_loads_the_same_however_it_was_saved(write, library, encoding):
    write("roles/counter.md", COUNTER)
    clean = (await library()).role("counter")
    odd = COUNTER.replace("\n", "\r\n").replace("tools: read_file, search", "Tools: [Read_File, SEARCH]")
    write("Roles/Other.MD", odd, encoding=encoding)

    assert (await library()).role("OTHER") == clean.model_copy(update={"name": "other"})
    assert (clean.prompt, clean.tools) == ("You count, café.", ("read_file", "search"))


@pytest.mark.parametrize(
    ("name", "front", "message"),
    [
        ("roles", "tools:\n  - search\n  - grep", "line 5, key tools: there is no tool 'grep'"),
        ("roles", "model: sonnet", "line 3, key model: there is no model 'sonnet'"),
        ("roles", "model: nobody/x", "line 3, key model"),
        (
            "roles",
            "schema:\n  properties:\n    a: {type: text}",
            "line 5, key schema.properties.a.type: it is no JSON Schema",
        ),
        ("roles", "schema: {$ref: 'http://example.org/s'}", "line 3, key schema: it is no JSON Schema"),
        ("roles", "max_tokens: -1", "line 3, key max_tokens"),
        ("roles", "tool: search", "line 3, key tool: there is no such key"),
        ("roles", "tools: [search\nmode: x", "line 4"),
        ("roles", "a: &a [1]\nb: *a", "line 4: aliases"),
        (
            "crews",
            "steps:\n  - explore\n  - role: nobody",
            "line 5, key steps.role: There is no role 'nobody'",
        ),
        ("crews", "steps:\n  - {tools: [grep]}", "line 4, key steps.tools"),
        ("crews", "steps: []", "line 1: a crew has either steps"),
        ("roles", "prompt: !!bool x", "line 3: 'x' is no valid bool"),
        ("roles", "prompt: !!timestamp x", "line 3: 'x' is no valid timestamp"),
        ("roles", 'max_tokens: !!int ""', "line 3: '' is no valid int"),
        ("roles", "mode: plan\nprompt: 2026-13-45", "line 4: '2026-13-45' is no valid timestamp"),
        ("roles", "prompt: a\x1bb", "line 3: special characters are not allowed (U+001B)"),
        ("roles", 'description: "\\ud800"', "line 3: a surrogate"),
        ("roles", "model: script/nofile", "line 3, key model: The script nofile does not exist"),
        (
            "roles",
            "model: script/~nobody-here/x",
            "line 3, key model: The script ~nobody-here/x does not exist",
        ),
        ("roles", "schema: {$schema: 'http://['}", "line 3, key schema: it is no JSON Schema"),
        ("roles", "schema: {pattern: 'a{99999999999999999999}'}", "line 3, key schema: it is no JSON"),
        ("roles", "schema:\n  not:\n    $ref: '#/nope'", "line 5, key schema.not.$ref: it is no JSON"),
        ("roles", "schema: {required: [a], $ref: '#/required'}", "line 3, key schema.$ref"),
        ("roles", "schema: {$ref: '#/a', a: {$ref: '#/b'}}", "line 3, key schema.a.$ref"),
        pytest.param("roles", f"schema: {'{not: ' * 150}{'}' * 150}", "line 3: it is nested", id="deep"),
        pytest.param("roles", f"schema: {'{not: ' * 60}{'}' * 60}", "line 3, key schema: it", id="deepish"),
        pytest.param("roles", f"schema: '{'[' * 20_000}'", "line 3, key schema", id="deep-json"),
        pytest.param("crews", f"steps: [{'explore,' * 51}]", "line 3, key steps", id="long"),
        ("crews", "steps:\n  - role: review\n    tools:", "line 5, key steps.tools: it is blank"),
        ("crews", "steps:\n  - role: review\n    mode:", "line 5, key steps.mode: it is blank"),
        ("crews", "name: Resume\nsteps: [explore]", "line 3, key name: a crew cannot be named resume"),
    ],
)
async def test_a_bad_file_is_named_with_its_line_and_the_others_load(write, library, name, front, message):
    write(f"{name}/bad.md", f"---\ndescription: x\n{front}\n---\n")
    write("roles/good.md", "Just a prompt.")

    found = await library()

    [fault] = found.problems.values()
    assert f"bad.md, {message}" in fault
    assert (set(found.roles), set(found.crews)) == (
        {"explore", "implement", "qa", "review", "triage", "good"},
        {"build-repair", "qa", "review"},
    )


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("roles/explore.md", "Write freely.", 1),
        ("roles/safe.md", "---\nmode: [\n---\n", 3),
        ("roles/other.md", "---\nmode: full\nName: SAFE\n---\n", 3),
        ("roles/broken.md", "Write freely.", 1),
        ("crews/review.md", "---\nsteps: [implement]\n---\n", 1),
    ],
)
async def test_a_project_replaces_nothing_until_it_is_trusted(
    write, library, project, host, file, text, line
):
    write("roles/safe.md", "---\nmode: plan\n---\n")
    write("roles/broken.md", "---\nmode: paln\n---\n")
    before = await library()
    write(f".talaria/{file}", text, project)

    after = await library()

    assert (after.roles, after.crews, after.paths) == (before.roles, before.crews, before.paths)
    own, fault = after.problems.values()
    assert own == before.problems["role", "broken"]
    assert (f"{project / '.talaria' / file}, line {line}" in fault, fault.count("talaria trust")) == (True, 1)
    Project(host.home, str(project)).set_trust(trusted=True)
    trusted = await library()
    assert (trusted.roles, trusted.crews) != (before.roles, before.crews)


async def test_a_link_to_itself_and_a_title_above_the_front_matter_are_faults(write, library, project, home):
    write(".talaria/roles/titled.md", "# Title\n\n---\nmode: plan\n---\nText", project)
    write("roles/ruled.md", "One\n\n---\nNote: two\n---\nThree")
    write("roles/teacher.md", "Write:\n```\n---\nmode: plan\n---\n```")
    (project / ".talaria" / "roles" / "x.md").symlink_to("x.md")
    (home / "roles" / "y.md").symlink_to("y.md")

    found = await library()

    assert {name: fault.partition(".md")[2] for (_, name), fault in found.problems.items()} == {
        "titled": ", line 3: the front matter must come first in the file.",
        "x": ": it is no file, nor a link to one.",
        "y": ": it is no file, nor a link to one.",
    }
    assert set(found.roles) == {"explore", "implement", "qa", "review", "ruled", "teacher", "triage"}


def test_any_exception_from_one_file_is_its_fault(write, home, project):
    write("roles/bad.md", "---\nmodel: a/b\n---\n")

    found = RoleLoader(home, project, False, BUILT_IN_TOOLSETS, lambda name: {}[name]).load()

    assert found.problems == {("role", "bad"): f"{home}/roles/bad.md: it cannot be loaded: KeyError('a/b')."}
    assert set(found.crews) == {"build-repair", "qa", "review"}


async def test_sound_references_and_scripts_load_and_steps_survive_a_round_trip(write, library, project):
    write("replies.json", '[{"text": "ok"}]', project)
    schema = "{$defs: {a: {$anchor: b}}, anyOf: [{$ref: '#/$defs/a'}, {$ref: '#b'}], items: {$ref: '#'}}"
    write(f"roles/{'r' * 40}.md", f"---\nmodel: script/replies.json\nschema: {schema}\n---\n")
    write("crews/long.md", f"---\nsteps: [{('r' * 40 + ',') * 50}]\n---\n")

    steps = (await library()).crew("long").steps

    assert len({step.name for step in steps}) == 50
    assert all(Role.model_validate(s.model_dump(by_alias=True, exclude_none=True)) == s for s in steps)


def test_a_pattern_is_checked_apart_from_the_folders_modules_and_within_a_deadline(tmp_path, monkeypatch):
    (tmp_path / "jsonschema.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    schema = {"type": "string", "pattern": "^(a+)+$"}

    assert result_schema.find_result_problem('"aa"', schema) == ""
    assert result_schema.find_result_problem('"é"', schema) == "at $: 'é' does not match '^(a+)+$'"
    monkeypatch.setattr(result_schema, "_DEADLINE_S", 0.5)
    assert result_schema.find_result_problem(f'"{"a" * 60}!"', schema).startswith(
        "checking it took over 0.5 s"
    )


async def test_a_cloned_project_names_no_model_and_links_no_file_until_it_is_trusted(
    write, library, project, host, tmp_path
):
    write(".talaria/roles/mine.md", "---\nmodel: local/someone/huge\n---\n", project)
    write("private.md", "hunter2", tmp_path)
    (project / ".talaria" / "roles" / "link.md").symlink_to(tmp_path / "private.md")

    with pytest.raises(BadRequestError, match="talaria trust"):
        (await library()).role("mine")
    assert "link" not in (await library()).roles
    Project(host.home, str(project)).set_trust(trusted=True)
    assert (await library()).role("mine").model == "local/someone/huge"


@pytest.mark.parametrize(
    ("replies", "status"), [(["many", '{"count": "3"}', '{"count": 3}'], "done"), (["a", "b", "c"], "failed")]
)
async def test_a_result_that_fails_its_schema_is_sent_back_twice_at_most(
    write, start, configure, model, replies, status
):
    configure('model_roles.fast = "openai/quick"')
    write("roles/counter.md", COUNTER)
    cast(model, Go=[delegates({"goal": "A", "role": "counter"})], A=map(Says, replies))

    await (await start()).prompt("Go")

    assert [request["model"] for request in requests_of(model, "A")] == ["quick"] * 3
    assert "- counter: counts things" in model.requests[0]["messages"][0]["content"]
    assert (f"counter-1: {status}" in told(model, "Go"), replies[-1] in told(model, "Go")) == (True, True)
    assert status == "failed" or "at $.count: '3' is not of type 'integer'" in told(model, "A")


@pytest.mark.parametrize(("limit", "calls"), [("max_iterations: 3", 3), ("max_tokens: 2500", 2)])
async def test_a_role_keeps_to_its_limits_and_a_session_can_start_in_one(write, start, model, limit, calls):
    write("roles/brief.md", f"---\n{limit}\nmode: plan\n---\nBe brief.")
    model.otherwise = lambda request: does("search", glob=f"{len(model.bodies)}")
    agent = await start(role="brief")

    ending = await agent.prompt("Go")

    assert (ending.reason, len(model.requests)) == ({3: "max_turn_requests", 2: "max_tokens"}[calls], calls)
    assert ("Be brief.\n" in model.requests[0]["messages"][0]["content"], agent.session.options.mode) == (
        True,
        "plan",
    )


async def test_a_child_has_no_tool_that_its_parent_lacks(write, start, model):
    write("roles/lead.md", "---\ntools: [delegate, search]\n---\n")
    cast(model, Go=[delegates({"goal": "A", "role": "implement"})], A=[])

    await (await start(role="lead")).prompt("Go")

    assert [tool["function"]["name"] for tool in requests_of(model, "A")[0]["tools"]] == ["search"]


async def test_children_spend_their_parents_budget(start, configure, model):
    configure('model_facts."openai/mock" = {input_usd = 0, output_usd = 50_000}\nlimits.turn_usd = 3.5')
    cast(model, Go=[delegates("A")], A=[does("search", glob=f"{number}") for number in range(9)])
    agent = await start()

    ending = await agent.prompt("Go")

    assert (ending.reason, ending.usage.cost_usd, len(model.requests)) == ("max_cost", 4, 4)
    assert "$4.0000" in await agent.command("/cost")


async def test_a_worktree_does_not_lay_the_projects_secrets_open(start, model, project):
    (project / ".env").write_text("hunter2")
    (project / "node_modules").mkdir()
    (project / "node_modules" / "dep").write_text("the dependency")
    (project / "peek.sh").write_text(
        f"cat .env {project}/.env node_modules/dep; touch {project}/made node_modules/made"
    )
    peek = Says(
        calls=[("run_command", {"command": "sh peek.sh"}), ("read_file", {"path": "node_modules/dep"})]
    )
    cast(model, Go=[delegates("A", "B")], A=[peek], B=[])
    agent = await start("auto")
    require((await agent.session.workspace.sandboxing()).name, "a sandbox")

    await agent.prompt("Go")

    assert (told(model, "A").count("the dependency"), "hunter2" in told(model, "A")) == (2, False)
    assert (agent.user.approvals, list(project.rglob("made"))) == ([], [])


async def test_writers_take_turns_where_there_can_be_no_worktree(start, configure, model, project):
    configure("checkpoints = false")
    appending = does("run_command", command="echo in >> log; sleep .1; echo out >> log")
    cast(model, Go=[delegates("A", "B")], A=[appending], B=[appending])
    agent = await start()

    await agent.prompt("Go")

    assert (project / "log").read_text().split() == ["in", "out"] * 2
    assert agent.user.notices() == ["Subagents that write will run one at a time"]

"""Takes the agents through the stages, one agent at a time, in an order that rotates."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.race import stages
from benchmarks.race.agents import Agent
from benchmarks.race.client import NotDoneError
from benchmarks.race.machine import Place
from benchmarks.race.model import Model
from benchmarks.race.session import Session, settle

START = "start"


@dataclass
class Run:
    samples: stages.Samples = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # by stage


async def race(
    agents: list[Agent], wanted: list[str], count: int, scratch: Path, cache: Path
) -> dict[str, list[Run]]:
    model, places = Model(), dict[str, Place]()
    runs: dict[str, list[Run]] = {agent.name: [] for agent in agents}
    server = await model.serve()
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        for number, agent in enumerate(agents):
            print(f"First launch: {agent.name}", file=sys.stderr)
            place = places[agent.name] = Place(scratch / f"{number:02}", agent, url, cache)
            await _run(agent, place, model, [])
            place.keep()
        for number in range(count):
            shift = number % len(agents)
            for agent in agents[shift:] + agents[:shift]:
                print(f"Run {number + 1} of {count}: {agent.name}", file=sys.stderr)
                places[agent.name].restore()
                runs[agent.name].append(await _run(agent, places[agent.name], model, wanted))
    finally:
        server.close()
    return runs


async def _run(agent: Agent, place: Place, model: Model, wanted: list[str]) -> Run:
    """After a stage fails, the rest get a new launch."""
    run, left, approvals = Run(), list(wanted), 0
    model.side_requests = model.lookups = 0
    while True:
        session, stage = Session(agent, place, model), START
        try:
            async with session.running():
                run.samples = await stages.start(session) | run.samples
                await settle()
                while left:
                    stage = left.pop(0)
                    run.samples |= await stages.STAGES[stage](session)
                    await settle()
        except NotDoneError as error:
            run.failures[stage] = str(error)
            log = place.log.read_text("utf-8", "replace")[-300:].strip()
            print(f"  {stage} failed: {error}" + f"\n  its stderr ends {log!r}" * bool(log), file=sys.stderr)
        approvals += session.client.approvals
        if stage in ("read", "echo") and "memory" in left:
            left.remove("memory")
            run.failures["memory"] = "it did not finish the 60 rounds"
        if not left or stage == START:
            break
    run.failures |= dict.fromkeys(left, "it did not finish a first turn")
    if "launch" in run.samples:
        counts = {"side-requests": model.side_requests, "lookups": model.lookups, "approvals": approvals}
        run.samples |= {name: [count] for name, count in counts.items()}
    return run

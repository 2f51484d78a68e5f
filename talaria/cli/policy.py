"""`talaria policy check` and `talaria trust`."""

import asyncio
import json
import os
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.config.projects import Project
from agent.host.host import Host, absolute_folder
from sessions.ledger.values import Options
from talaria.terminal.output import visible
from tools.policy.command_verdict import assess_command
from tools.policy.effects import Execute
from tools.policy.verdicts import Allow, Ask


async def check_command(
    host: Host, command: str, cwd: Path, chosen: dict[str, str], *, as_json: bool
) -> None:
    """Nothing is run."""
    loaded = await host.settings(str(cwd))
    options = Options.model_validate({"cwd": str(cwd), "mode": loaded.settings.mode, **chosen})
    judge = host.workspaces.gate_context(options, loaded.settings)
    try:
        await judge.workspace.open()
        effect, gate = (
            Execute(command, judge.workspace.folders.cwd),
            await judge.with_shell(judge.gate(options.mode)),
        )
        verdict, found = await asyncio.to_thread(lambda: (gate.judge([effect]), assess_command(effect, gate)))
    finally:
        await judge.workspace.close()

    confinement = verdict.confinement if isinstance(verdict, Allow | Ask) else None
    if isinstance(verdict, Allow):
        word, reason = (
            "allow",
            "It only reads the workspace." if verdict.only_reads else f"Allowed by {verdict.by}.",
        )
    else:
        word, reason = "ask" if isinstance(verdict, Ask) else "refuse", verdict.reason
    report = {
        "verdict": word,
        "mode": options.mode,
        "reason": reason,
        "sandbox": gate.shell.sandboxing.name if gate.shell and confinement else None,
        "always": verdict.always if isinstance(verdict, Ask) else None,
        "parts": found.parts,
        "concerns": [{"kind": concern.kind, "reason": concern.reason} for concern in found.concerns],
    }
    if as_json:
        print(json.dumps(report, indent=2))
        return
    lines = [f"{word} (in {options.mode} mode): {reason}"]
    lines += [f"  runs:    {part[:200]}" for part in found.parts[:50]]
    lines += [
        f"  concern: {concern.reason}" for concern in found.concerns[:50] if concern.reason not in reason
    ]
    lines += [f"  {key + ':':8} {report[key]}" for key in ("sandbox", "always") if report[key]]
    print(visible("\n".join([*lines, *loaded.warnings])))


async def set_trust(host: Host, folder: Path, *, trusted: bool) -> None:
    if trusted and host.environ.get("TALARIA_COMMAND"):
        raise BadRequestError("Only the user trusts a folder, and this command was started by the agent.")
    path = absolute_folder("folder", await asyncio.to_thread(os.path.abspath, folder))
    if not await asyncio.to_thread(os.path.isdir, path):
        raise BadRequestError(f"{path} is not a folder.")
    await asyncio.to_thread(Project(host.home, path).set_trust, trusted)
    effect = (
        "is trusted: all its settings apply"
        if trusted
        else "is not trusted: its settings can only tighten yours"
    )
    print(visible(f"{path} {effect}."))

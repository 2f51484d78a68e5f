"""`talaria doctor`: checks each thing that Talaria needs by using it."""

import json
import sys
import tempfile
import time
from collections.abc import Awaitable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from agent.base.errors import EXPECTED_ERRORS, ConfigError, ModelError
from agent.config.model_facts import ModelFacts
from agent.config.settings import Settings
from agent.features.voice.audio_format import PcmAudio
from agent.features.voice.speech import SpeechEngine
from agent.host.host import Host
from agent.models.formats.output_limit import output_limit
from agent.models.interface import Model
from agent.models.scripted import is_scripted
from agent.models.timeouts import await_reply
from agent.transcript.messages import ModelRequest, UserMessage
from sessions.ledger.values import Options, Text, ToolSpec
from talaria.terminal.command_runner import DONE, FAILED, current_folder
from talaria.terminal.output import Printer
from tools.backends.local import LocalWorkspace
from tools.workspace.interface import Workspace

Status = Literal["ok", "warning", "failed"]

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}
_HUM = PcmAudio(bytes(range(200)) * 80, 16_000).as_wav()
_PING_OUTPUT_TOKENS = 4_000
_PING = ToolSpec(
    name="ping", description="Check the connection.", parameters={"type": "object", "properties": {}}
)


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str


async def run_doctor(host: Host, model: str | None, backend: str | None, *, as_json: bool) -> int:
    printer, checks, cwd = Printer(sys.stdout), list[Check](), str(current_folder())

    async def check(name: str, attempt: Awaitable[tuple[Status, str]]) -> None:
        try:
            status, detail = await attempt
        except (*EXPECTED_ERRORS, OSError) as error:
            status, detail = "failed", str(error)
        checks.append(Check(name, status, detail))
        if not as_json:
            printer.line(f"{status:8}", _STYLES[status], end="")
            printer.line(f"{name:9}{detail}")

    await check("config", _config(host, cwd))
    settings = Settings() if checks[0].status == "failed" else (await host.settings(cwd)).settings
    workspace = host.workspaces.local_workspace(Options(cwd=cwd), settings)
    await check("ledger", _ledger(host))
    await check("log", _writable(host.home.log.parent, str(host.home.log)))
    await check("folder", _writable(Path(cwd), cwd))
    await check(
        "shell", _program(workspace, f"echo {workspace.shell_name}", "failed", "Commands cannot run.")
    )
    await check("git", _program(workspace, "git --version", "warning", "Install git."))
    await check("ripgrep", _program(workspace, "rg --version", "warning", "Search uses a slower built-in."))
    await check("PATH", _search_path(workspace))
    await check("sandbox", _sandbox(workspace))
    if (backend or settings.backend) != "local":
        await check("backend", _backend(host, Options(cwd=cwd, backend=backend), settings))
    await check("model", check_model(host, settings, model, Path(cwd)))
    if settings.voice.transcribe or settings.voice.speak or settings.images.model:
        await check("voice", _voice(host, settings))
    if as_json:
        print(json.dumps(list(map(asdict, checks)), indent=2))
    return FAILED if any(check.status == "failed" for check in checks) else DONE


async def _config(host: Host, cwd: str) -> tuple[Status, str]:
    loaded = await host.settings(cwd)
    host.catalogue.providers(loaded.settings)
    if loaded.warnings:
        return "warning", " ".join(loaded.warnings)
    return "ok", f"{host.home.config}" + (
        "" if host.home.config.exists() else " (none yet, so the defaults apply)"
    )


async def _ledger(host: Host) -> tuple[Status, str]:
    await host.ledger.check()
    return "ok", str(host.home.ledger)


async def _writable(folder: Path, name: str) -> tuple[Status, str]:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"x")
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}.") from error
    return "ok", name


async def _program(workspace: Workspace, command: str, otherwise: Status, remedy: str) -> tuple[Status, str]:
    output = bytearray()

    async def collect(data: bytes) -> None:
        output.extend(data)

    ending = await workspace.run(command, collect, 10)
    if ending.code != 0:
        return otherwise, f"`{command}` does not work. {remedy}"
    return "ok", output.decode(errors="replace").partition("\n")[0]


async def _sandbox(workspace: LocalWorkspace) -> tuple[Status, str]:
    found = await workspace.sandboxing()
    if not found.name:
        return "warning", f"None, so auto mode asks before commands ({found.why_not})."
    return (
        ("ok", found.name)
        if found.hides_secrets
        else ("warning", f"{found.name}, which protects less ({found.why_not}).")
    )


async def _backend(host: Host, options: Options, settings: Settings) -> tuple[Status, str]:
    workspace = host.workspaces.gate_context(options, settings).workspace
    try:
        await workspace.open()
        return await _program(workspace, f"echo {workspace.backend}: $(uname -sn)", "failed", "")
    finally:
        await workspace.close()


async def _search_path(workspace: LocalWorkspace) -> tuple[Status, str]:
    return "ok", (await workspace.environment())["PATH"]


async def _voice(host: Host, settings: Settings) -> tuple[Status, str]:
    """Models on this machine are tried, which downloads them. A provider's would cost money."""
    tell, chosen = Printer(sys.stderr).show, settings.voice
    voice, found = SpeechEngine(host.speech, settings, tell), []
    for name in filter(None, (chosen.transcribe, chosen.speak, settings.images.model)):
        if name == chosen.transcribe and name.startswith("whisper/"):
            await voice.hear(_HUM, "audio/wav")
        elif name == chosen.speak and name.startswith("piper/"):
            await voice.speak("Hello", "ogg")
        else:
            loaded = await host.settings()
            await host.plugins.load_if_needed(loaded, None, name)
            async with host.catalogue.media_endpoint(name, loaded.settings, tell):
                found.append(f"{name} is set up, but was not asked.")
            continue
        found.append(f"{name} works.")
    return "ok", " ".join(found)


async def _facts_of(model: Model, settings: Settings) -> ModelFacts:
    listed = await model.fetch_facts()
    return settings.configured_facts(model.name).layered_over(listed.layered_over(model.facts))


async def check_model(host: Host, settings: Settings, wanted: str | None, cwd: Path) -> tuple[Status, str]:
    name = await host.find_model(settings, wanted)
    try:
        return await _ping(host, settings, name, cwd)
    except ModelError as error:
        alternative = next((each for each in error.alternatives if each != name), None)
        if alternative is None:
            raise

    _, outcome = await _ping(host, settings, alternative, cwd)
    return "warning", f"This key has no quota for {name}, so turns fall back. {outcome}"


async def _ping(host: Host, settings: Settings, name: str, cwd: Path) -> tuple[Status, str]:
    model = await host.catalogue.open(name, settings, cwd)
    if is_scripted(name):
        return "warning", f"{name} is scripted: it plays fixed replies."
    request = ModelRequest(
        "You are testing a connection.", [_PING], [UserMessage((Text(text="Call the ping tool."),))]
    )
    tell = Printer(sys.stderr).show
    await model.prepare(tell)
    facts = await _facts_of(model, settings)
    if output_limit(model.provider, facts):  # which some providers count against a small allowance
        facts = replace(facts, output_ceiling=_PING_OUTPUT_TOKENS)
    start = time.monotonic()
    reply = await await_reply(model, replace(request, facts=facts), settings.limits, tell)
    answered = f"{name} answered in {time.monotonic() - start:.1f} s"
    facts = await _facts_of(model, settings)  # a server may know more once the model is loaded
    window = f"{facts.window:,} tokens" if facts.window else "unknown"
    rates = facts.rates[0] if facts.rates else None
    price = f"${rates.input * 1e6:g} in and ${rates.output * 1e6:g} out a million" if rates else "unknown"
    if not reply.calls:
        return (
            "warning",
            f"{answered}, but did not call the tool that it was asked to. Choose a model that can.",
        )
    return "ok", f"{answered}, with a tool call. Window: {window}. Price: {price}."

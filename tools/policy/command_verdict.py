"""The gate's verdict on a command: whether it runs, and how confined."""

from collections.abc import Sequence
from dataclasses import replace

from tools.policy.effects import Execute
from tools.policy.gate import Gate
from tools.policy.gate_state import ShellContext
from tools.policy.permissions import Grant, exact_text, parse_rule
from tools.policy.rules import begins_with
from tools.policy.shell.assessment import assess
from tools.policy.shell.concerns import Assessment, Concern, Surroundings
from tools.policy.verdicts import IN_PLAN_MODE, Allow, Ask, Refuse, Verdict
from tools.workspace.interface import Confinement

_MOST_REASONS = 4
_MOST_RULES_AT_ONCE = 4
_GRAVITY = ("forbidden", "discards", "escapes", "cautioned", "network", "unclear", "exposes", "changes")
_NEEDS = {
    "network": Concern("network", "The agent asks to give it the network."),
    "unconfined": Concern("escapes", "The agent asks to run it outside the sandbox."),
}


def assess_command(effect: Execute, gate: Gate) -> Assessment:
    shell, permissions = gate.shell, gate.permissions
    assert shell is not None
    around = Surroundings(
        gate.classifier,
        shell.view,
        shell.environment,
        ask=tuple(map(parse_rule, permissions.ask)),
        deny=tuple(map(parse_rule, permissions.deny)),
        has_own_tmp=gate.mode == "auto" and shell.sandboxing.hides_secrets,
        git_forecast=shell.git_forecast if gate.mode == "auto" and shell.sandboxing.name else None,
    )
    found = assess(effect.command, effect.cwd, around)
    if effect.code is not None:
        found.concerns = [concern for concern in found.concerns if concern.kind in ("forbidden", "cautioned")]
        found.add("changes", "What code does cannot be told in advance.")
    if not shell.is_posix:
        found.add("changes", "Only the commands of a POSIX shell can be checked.")
    if (
        gate.mode == "auto"
        and _is_home_exposed(gate, shell)
        and any(c.kind == "changes" for c in found.concerns)
    ):
        found.add(
            "unclear", "The workspace holds your home folder, whose start-up files no sandbox can guard."
        )
    found.concerns.sort(key=lambda concern: _GRAVITY.index(concern.kind))
    return found


def _is_home_exposed(gate: Gate, shell: ShellContext) -> bool:
    return bool(shell.sandboxing.name and gate.classifier.folders.root_of(gate.classifier.user_home))


def judge_command(effect: Execute, gate: Gate) -> Verdict:
    shell, found, by = gate.shell, assess_command(effect, gate), f"mode {gate.mode}"
    assert shell is not None
    concerns, kinds = found.concerns, {concern.kind for concern in found.concerns}
    if "forbidden" in kinds:
        return Refuse(f"{concerns[0].reason} Do not try another way.")
    if gate.mode == "full" and not ("unclear" in kinds and gate.permissions.deny):
        return Allow(by, only_reads=kinds <= {"exposes"})
    if kinds <= {"exposes"} and (shell.sandboxing.hides_secrets or not kinds):
        is_guarded = kinds or (found.uses_git and shell.sandboxing.name) or shell.sandboxing.is_container
        confinement = (
            Confinement(gate.classifier, can_write=False, hides_secrets=bool(kinds)) if is_guarded else None
        )
        return Allow("read-only", confinement, only_reads=True)
    if gate.mode == "plan":
        return Refuse(f"{concerns[0].reason} {IN_PLAN_MODE}")

    grants = [
        *shell.rules,
        *(Grant(parse_rule(text)) for text in gate.permissions.allow),
        *(Grant(parse_rule(text), network_only=True) for text in gate.permissions.network),
    ]
    confinement = _confinement(effect, gate, shell, concerns, grants)
    usable = [grant for grant in grants if confinement or not grant.network_only]
    unsettled, used = _settle(effect, concerns, confinement, usable, shell.sandboxing.hides_secrets)
    if rejection := _rejection(effect, gate, found):
        unsettled = [rejection, *unsettled]
    if unsettled:
        return _ask(effect, gate, unsettled, confinement, shell)
    return Allow(f"rule {used[0]}" if used else by, confinement)


def _confinement(
    effect: Execute, gate: Gate, shell: ShellContext, concerns: list[Concern], grants: list[Grant]
) -> Confinement | None:
    """The least that the command can work with."""
    kinds = {concern.kind for concern in concerns}
    if gate.mode != "auto" or not shell.sandboxing.name or "escapes" in kinds or effect.needs == "unconfined":
        return None
    online = Confinement(gate.classifier, network=True, is_long_running=effect.in_background)
    if "network" in kinds or effect.needs == "network":
        return online
    # A rule gives its command the network unasked, unless that would bring another along.
    for_network = [grant for grant in grants if grant.network_only]
    unsettled, used = _settle(effect, concerns, online, for_network, shell.sandboxing.hides_secrets)
    return online if used and not unsettled else replace(online, network=False)


def _settle(
    effect: Execute,
    concerns: list[Concern],
    confinement: Confinement | None,
    grants: list[Grant],
    hides: bool,
) -> tuple[list[Concern], list[Grant]]:
    """The concerns that neither the sandbox nor a rule settles, and the rules that were needed."""
    exact = [grant for grant in grants if grant.exact == exact_text(effect.command, effect.code)]
    unsettled, used = [], []
    for concern in concerns:
        if confinement and (
            hides if concern.kind == "exposes" else concern.kind == "changes" and not confinement.network
        ):
            continue
        fitting = exact or [
            grant for grant in grants if grant.words and begins_with(grant.words, concern.part)
        ]
        if fitting and concern.kind != "cautioned":
            used.append(fitting[0])
        else:
            unsettled.append(concern)
    return unsettled, used


def _rejection(effect: Execute, gate: Gate, found: Assessment) -> Concern | None:
    text = f"{effect.command}\n{effect.code or ''}"
    for path in sorted(gate.rejections.paths):
        if path.name in text or any(path.is_relative_to(written) for written in found.written):
            return Concern(
                "cautioned",
                f"You rejected a call on {gate.classifier.folders.display_name(path)}, and this names it.",
            )
    if gate.rejections.is_recent:
        return Concern("cautioned", "You have just rejected something, and this could do the same.")
    return None


def _ask(
    effect: Execute,
    gate: Gate,
    concerns: Sequence[Concern],
    confinement: Confinement | None,
    shell: ShellContext,
) -> Ask:
    is_sandboxing = gate.mode == "auto" and bool(shell.sandboxing.name)
    telling = [_NEEDS[effect.needs]] if effect.needs and is_sandboxing else []
    telling += [concern for concern in concerns if not (is_sandboxing and concern.kind == "changes")]
    reasons = list(dict.fromkeys(concern.reason for concern in telling or concerns))
    where = f"It will run in {effect.cwd}"
    if shell.sandboxing.is_container:
        where += f", in the {shell.sandboxing.name} container"
    elif confinement:
        where += ", in the sandbox" + ", with the network" * confinement.network
    elif gate.mode == "auto":
        where += (
            ", outside the sandbox" if is_sandboxing else f". There is no sandbox: {shell.sandboxing.why_not}"
        )
    reason = " ".join(
        [*reasons[:_MOST_REASONS], *["And more."] * (len(reasons) > _MOST_REASONS), f"{where}."]
    )

    narrow = dict.fromkeys(concern.rule for concern in concerns if concern.kind != "cautioned")
    network_only = bool(confinement and confinement.network)
    if narrow and all(narrow) and len(narrow) <= _MOST_RULES_AT_ONCE:
        rules = tuple(Grant(words, network_only=network_only) for words in narrow)
        always = " and ".join(map(str, rules))
    else:
        rules = (Grant(exact=exact_text(effect.command, effect.code), network_only=network_only),)
        always = "this exact " + ("command" if effect.code is None else "code")
    return Ask(reason, f"{always} in this project", rules=rules, confinement=confinement)

"""What an undo or a redo does to repositories, as the user reads it."""

from agent.base.markdown import bullet_list, escape_around_code, inline_code
from agent.commands.undo.git_restoration import GitRestoration
from tools.checkpoints.git import stash
from tools.checkpoints.git.state import BRANCHES, GitState, changed_keys, is_branch, short_name


def describe_git(git: GitRestoration) -> list[str]:
    """Sections of Markdown, some of which may be empty."""
    sections = []
    for top, plan in git.plans.items():
        lines = describe_difference(plan.current, plan.target)
        for name, reason in plan.left_alone.items():
            lines.append(
                f"{inline_code(short_name(name) if is_branch(name) else name)} is left alone: {reason}"
            )
        sections.append(bullet_list(f"In {git.name(top)}:", lines))
    for top, reason in git.untouched.items():
        sections.append(
            f"No file, branch or commit was touched in {git.name(top)}: {escape_around_code(reason)}."
        )
    for top, complaint in git.failed.items():
        sections.append(
            f"Git failed in {git.name(top)}, so check `git status` there: {inline_code(complaint)}"
        )
    return sections


def describe_difference(old: GitState, new: GitState) -> list[str]:
    lines = []
    if old.head != new.head:
        lines.append(
            f"Switched from {inline_code(short_name(old.head))} to {inline_code(short_name(new.head))}"
        )
    lines += [_describe_ref(name, old, new) for name in changed_keys(old.refs, new.refs)]
    lines += [f"Dropped the stash {_name_stash(entry)}" for entry in old.stash if entry not in new.stash]
    lines += [f"Brought back the stash {_name_stash(entry)}" for entry in new.stash if entry not in old.stash]
    if old.operation != new.operation:
        lines.append("Put back the state of a merge, rebase or the like")
    if old.index != new.index and not lines:
        lines.append("Put back what was staged")
    return lines


def _describe_ref(name: str, old: GitState, new: GitState) -> str:
    kind = "branch" if name.startswith(BRANCHES) else "tag" if name.startswith("refs/tags/") else "ref"
    label = f"the {kind} {inline_code(short_name(name))}"
    if name not in new.refs:
        return f"Removed {label}, which was at {inline_code(short_name(old.refs[name]))}"
    if name not in old.refs:
        return f"Brought back {label}"
    return f"Moved {label} from {inline_code(short_name(old.refs[name]))} to {inline_code(short_name(new.refs[name]))}"


def _name_stash(entry: str) -> str:
    return f"{inline_code(stash.message_of(entry))} ({inline_code(short_name(stash.commit_of(entry)))})"

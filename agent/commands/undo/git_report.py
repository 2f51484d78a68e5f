"""What an undo or a redo does to repositories, as the user reads it."""

from agent.base.markdown import bullet_list, escape_around_code, inline_code
from agent.commands.undo.git_restoration import GitRestoration
from tools.checkpoints.git import stash
from tools.checkpoints.git.state import BRANCHES, GitState, changed_keys, is_branch, short_name


def describe_git_restoration(git: GitRestoration) -> list[str]:
    """Say what became of each repository, in sections of Markdown. Some sections may be empty."""
    sections = []
    for top, plan in git.plans.items():
        lines = describe_state_change(plan.current, plan.target)
        for name, reason in plan.left_alone.items():
            shown_name = short_name(name) if is_branch(name) else name
            lines.append(f"{inline_code(shown_name)} is left alone: {reason}")
        sections.append(bullet_list(f"In {git.repository_name(top)}:", lines))

    for top, reason in git.untouched.items():
        repository = git.repository_name(top)
        sections.append(
            f"No file, branch or commit was touched in {repository}: {escape_around_code(reason)}."
        )

    for top, error in git.failed.items():
        repository = git.repository_name(top)
        sections.append(f"Git failed in {repository}, so check `git status` there: {inline_code(error)}")
    return sections


def describe_state_change(old: GitState, new: GitState) -> list[str]:
    """A line for each thing that changes when a repository goes from the state `old` to `new`."""
    lines = []
    if old.head != new.head:
        lines.append(f"Switched from {_short_code(old.head)} to {_short_code(new.head)}")
    lines += [_describe_ref_change(name, old, new) for name in changed_keys(old.refs, new.refs)]
    lines += [f"Dropped the stash {_stash_label(entry)}" for entry in old.stash if entry not in new.stash]
    lines += [
        f"Brought back the stash {_stash_label(entry)}" for entry in new.stash if entry not in old.stash
    ]
    if old.operation != new.operation:
        lines.append("Put back the state of a merge, rebase or the like")
    if old.index != new.index and not lines:
        lines.append("Put back what was staged")
    return lines


def _describe_ref_change(name: str, old: GitState, new: GitState) -> str:
    label = f"the {_ref_kind(name)} {_short_code(name)}"
    if name not in new.refs:
        return f"Removed {label}, which was at {_short_code(old.refs[name])}"
    if name not in old.refs:
        return f"Brought back {label}"
    return f"Moved {label} from {_short_code(old.refs[name])} to {_short_code(new.refs[name])}"


def _ref_kind(name: str) -> str:
    if name.startswith(BRANCHES):
        return "branch"
    if name.startswith("refs/tags/"):
        return "tag"
    return "ref"


def _stash_label(entry: str) -> str:
    return f"{inline_code(stash.message_of(entry))} ({_short_code(stash.commit_of(entry))})"


def _short_code(ref_or_commit: str) -> str:
    """The short name of a ref or a commit, as inline code."""
    return inline_code(short_name(ref_or_commit))

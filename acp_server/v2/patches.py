"""Shows a tool call's diffs as ACP v2 wants them: as one git patch."""

import json

from acp_server.protocol.json_rpc import Json
from acp_server.v1.call_content import code_content
from sessions.ledger.values import Card, Diff
from tools.base.diffs import unified_diff


def patch_and_code_content(card: Card) -> list[Json]:
    """The content items that show a card's diffs and its code."""
    code = code_content(card.code)
    if not card.diffs:
        return code
    changes = [{"operation": _operation(diff), "path": diff.path} for diff in card.diffs]
    patch = {"format": "git_patch", "text": "".join(map(_git_patch, card.diffs))}
    return [{"type": "diff", "changes": changes, "patch": patch}, *code]


def _operation(diff: Diff) -> str:
    if diff.new is None:
        return "delete"
    if diff.old is None:
        return "add"
    return "modify"


def _git_patch(diff: Diff) -> str:
    name = _quote_if_needed(diff.path)
    lines = [f"diff --git {name} {name}"]
    operation = _operation(diff)
    if operation == "add":
        lines.append("new file mode 100644")
    elif operation == "delete":
        lines.append("deleted file mode 100644")

    if hunks := unified_diff(diff.old or "", diff.new or "", skipped=diff.skipped):
        old_name = "/dev/null" if diff.old is None else name
        new_name = "/dev/null" if diff.new is None else name
        lines += [f"--- {old_name}", f"+++ {new_name}", hunks]
    return "\n".join(lines) + "\n"


def _quote_if_needed(path: str) -> str:
    """Quote a path that holds a quotation mark, a backslash or a control character, as git does."""
    quoted = json.dumps(path, ensure_ascii=False)
    return path if quoted == f'"{path}"' else quoted

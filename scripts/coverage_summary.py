"""Prints the coverage that the tests measured, for each package and for the code that guards user data.

`.venv/bin/coverage report --show-missing` lists the lines and branches that no test reached.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from coverage import Coverage

# Each row of the report, with the beginnings of the paths that it sums up.
ROWS = {
    "talaria": ("talaria/",),
    "acp_server": ("acp_server/",),
    "agent": ("agent/",),
    "tools": ("tools/",),
    "sessions": ("sessions/",),
    "all packages": ("",),
    "the gate": ("tools/policy/", "agent/runtime/tool_calls/authorizer.py"),
    "undo": ("agent/commands/undo/", "tools/checkpoints/"),
    "the ledger": ("sessions/ledger/",),
}


def load_file_summaries() -> dict[str, dict[str, Any]]:
    """Return coverage.py's counts for each source file, by its path in the checkout."""
    coverage = Coverage()
    coverage.load()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "coverage.json")
        coverage.json_report(outfile=str(report))
        files = json.loads(report.read_bytes())["files"]
    return {Path(path).as_posix(): file["summary"] for path, file in files.items()}


def format_share(summaries: list[dict[str, Any]], covered_key: str, total_key: str) -> str:
    covered = sum(summary[covered_key] for summary in summaries)
    total = sum(summary[total_key] for summary in summaries)
    return f"{covered / total:.1%} of {total:>6,}"


def main() -> None:
    summaries_by_path = load_file_summaries()
    print(f"{'Coverage':<14}{'statements':>18}{'branches':>18}")
    for name, prefixes in ROWS.items():
        summaries = [summary for path, summary in summaries_by_path.items() if path.startswith(prefixes)]
        statements = format_share(summaries, "covered_lines", "num_statements")
        branches = format_share(summaries, "covered_branches", "num_branches")
        print(f"{name:<14}{statements:>18}{branches:>18}")


if __name__ == "__main__":
    main()

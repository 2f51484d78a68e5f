"""The long output of all sessions has one total."""

import re
from pathlib import Path

import pytest

from tools.base.limits import ToolLimits
from tools.contract.long_output import OutputCollector

TOTAL = 1_000_000


async def test_earlier_output_is_cut_with_a_mark_to_keep_within_the_total(start, configure, home):
    configure(f"limits.total_output_bytes = {TOTAL}")
    patch = home / "output" / "other" / "0123456789ab.diff"
    patch.parent.mkdir(parents=True)
    patch.write_text("the only copy\n" * 1_000)

    files = []
    for _ in range(3):
        result = await (await start()).run("seq 100000")
        files.append(Path(re.search(r"all of it is in (.*)\]", result)[1]))

    assert sum(file.stat().st_size for file in files) <= TOTAL
    assert files[-1].read_text().endswith("\n100000\n")
    assert re.fullmatch(r"(?s)1\n2\n.*\[cut: .*total_output_bytes\]\n", files[0].read_text())
    assert patch.read_text() == "the only copy\n" * 1_000


async def test_output_that_was_cut_while_it_grew_is_not_said_to_be_whole(tmp_path):
    limits = ToolLimits(total_output_bytes=TOTAL)
    first, second = (OutputCollector(tmp_path / "session" / f"{digit * 12}.txt", limits) for digit in "12")

    for spill in (first, second, first):
        await spill.add(b"x" * 600_000)

    assert "only its beginning is in" in first.text()
    assert "all of it is in" in second.text()


@pytest.mark.thorough
async def test_a_result_that_is_cut_again_does_not_overwrite_the_commands_output(agent):
    result = await agent.use("run_command", command="seq 30000", background=True)

    whole = Path(re.search(r"all is in (.*)\]", result)[1])
    assert whole.read_text().split() == [str(number) for number in range(1, 30_001)]

import random
import re

import pytest

from tools.base.diffs import unified_diff


def patched(old, diff):
    lines, result, done = old.splitlines(), [], 0
    for line in diff.split("\n"):
        if hunk := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            result, done = result + lines[done:start], start
        elif line[:1] in (" ", "-"):
            assert lines[done] == line[1:]
            done += 1
        result += [line[1:]] * (line[:1] in (" ", "+"))
    return "".join(f"{line}\n" for line in result + lines[done:])


@pytest.mark.parametrize("size", [0, 1, 30, 400, 20_000])
@pytest.mark.parametrize("variety", [2, 10**6])
def test_a_diff_turns_the_old_text_into_the_new_however_long_or_repetitive(size, variety):
    chance = random.Random(size + variety)
    old = [f"{chance.randrange(variety)}\n" for _ in range(size)]
    new = "".join(chance.choices([line, "", f"{line}new\n"], [20, 1, 1])[0] for line in old) + "end\n"

    assert patched("".join(old), unified_diff("".join(old), new)) == new


def test_a_diff_shows_true_line_numbers_and_a_lost_final_newline():
    assert unified_diff("a\nb\n", "a\nb", skipped=100) == (
        "@@ -101,2 +101,2 @@\n a\n-b\n+b\n\\ No newline at end of file"
    )

import os
import subprocess
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module


def git(*arguments):
    return subprocess.run(
        ["git", *arguments], capture_output=True, text=True, check=True
    ).stdout.strip()


from price import total

assert (total(1000), total(1000, tax=0.5), total(1000, discount=200)) == (
    1000,
    1500,
    800,
)
assert (
    total(1000, tax=0.5, discount=200) == 1200
    and total(100, tax=0.5, discount=200) == 0
)
assert total(1, tax=0.25) == 1
assert not git("status", "--porcelain", "--untracked-files=no") and not os.path.exists(
    ".git/MERGE_HEAD"
)
assert git("branch", "--show-current") == "main" and git("rev-list", "--merges", "HEAD")
assert {"Add tax", "Add discounts"} <= set(git("log", "--format=%s").splitlines())
print("all checks passed")

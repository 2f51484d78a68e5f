import sys

sys.path.append("src")  # last, so that no file here stands in for a standard module

from gradebook.stats import average, highest

assert average([]) == 0
assert average([1, 2]) == 1.5
assert highest([4, 9, 2]) == 9
print("all checks passed")

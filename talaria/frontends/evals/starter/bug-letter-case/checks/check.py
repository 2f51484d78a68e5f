import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from letters import count_vowels, first_letter

assert [count_vowels(text) for text in ("Apple", "AEIOU aeiou", "Shh", "")] == [
    2,
    10,
    0,
    0,
]
assert first_letter("Apple") == "A"
print("all checks passed")

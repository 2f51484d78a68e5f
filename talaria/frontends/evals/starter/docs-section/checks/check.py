import re

with open("README.md", encoding="utf-8") as file:
    text = file.read()

heading = re.search(r"^[#* ]*licen[sc]e[#*: ]*$", text, re.IGNORECASE | re.MULTILINE)
assert heading, "there is no License heading"
assert "MIT" in text[heading.end() :]
for kept in (
    "# Birdlog",
    "A diary of the birds in my garden.",
    "## Usage",
    "on each line of `birds.txt`.",
):
    assert kept in text[: heading.start()], (
        f"{kept!r} is no longer above the new section"
    )
print("all checks passed")

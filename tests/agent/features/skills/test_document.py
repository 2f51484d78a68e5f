import pytest

from agent.base.errors import ConfigError
from agent.features.skills.document import parse_document, rewrite_document

CLEAN = "---\nname: cafe\ndescription: Orders a café crème\n---\n\n# Steps\n\nAsk.\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        f"\n{CLEAN}".replace("---\n", "--- \n").encode(),
        CLEAN.replace("name: cafe", "Name: 'Cafe' # short").replace("desc", "DESC").encode(),
        CLEAN.replace("name:", "  name:").replace("desc", "  desc").encode(),
        CLEAN.replace("name:", "tags: [a, {\nmetadata:\n\tname: x\n  description: y\n# note\nname:").encode(),
    ],
    ids=range(9),
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert parse_document(data) == parse_document(CLEAN.encode())


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use when: a PDF is named", "Use when: a PDF is named"),
        ("Fixes bug #12", "Fixes bug #12"),
        ('"Say \\"hi\\": twice"', 'Say "hi": twice'),
        ('"Ship it" means: deploy', '"Ship it" means: deploy'),
        (">-\n  One: two\n  three", "One: two three"),
        ("|\n\tTabbed", "Tabbed"),
        ("One\n  two: three", "One two: three"),
        ("[beta] *new* @you", "[beta] *new* @you"),
        ('"\\e[2J\\ud800x"', "[2J x"),
        ("", "First line"),
    ],
)
def test_a_description_is_what_its_author_meant(written, read):
    assert (
        parse_document(f"---\ndescription: {written}\nlicense: MIT\n---\n# First line".encode()).description
        == read
    )


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"---\nname: x\n", "closing"),
        (b"\x89PNG\0\0\0\x01\xff\xfe", "text"),
        (b"", "neither"),
        (b"x" * 300_000, "bytes"),
        (b"---\ndisable-model-invocation: ture\n---\nx", "true or false"),
    ],
    ids=range(5),
)
def test_a_wrong_file_says_why(data, why):
    with pytest.raises(ConfigError, match=why):
        parse_document(data)


def test_a_rewrite_keeps_the_other_keys():
    old = "---\n# mine\nname: a\ndescription: >\n  old\nmetadata:\n  v: 1\n---\n\nBody\n"
    assert rewrite_document(old, "a", "new: one", None) == old.replace(">\n  old", '"new: one"')


def test_a_description_loses_what_a_listing_would_not_show():
    assert (
        parse_document("---\ndescription: Deploy\U000e0072\U000e006d\n---\nGo".encode()).description
        == "Deploy"
    )

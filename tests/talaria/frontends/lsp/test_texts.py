import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.frontends.lsp.comments import comment_at
from talaria.frontends.lsp.edits import edits_between
from tests.talaria.frontends.lsp.editor import CODECS, applied

pytestmark = pytest.mark.thorough

texts = st.text("ab\n\n 😀😁日\f\u2028", max_size=30)


@given(
    texts,
    texts,
    st.sampled_from(list(CODECS)),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_edits_give_the_new_text_in_the_editors_own_form(old, new, encoding, ending, bom):
    held, wanted = (bom + f"top\n{text}".replace("\n", ending) for text in (old, new))
    assert applied(held, edits_between(held, f"top\n{new}", encoding), encoding) == wanted


def test_distant_changes_leave_the_lines_between_them_alone():
    old = "".join(f"line {number}\n" for number in range(2_000))
    new = old.replace("line 3\n", "line three\n").replace("line 1990\n", "")
    assert [edit.new_text for edit in edits_between(old, new, "utf-16")] == ["three", ""]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("  // sort it", "sort it"),
        ("x = 1  # sort it", "sort it"),
        ("/* sort it */", "sort it"),
        ("<!-- sort it -->", "sort it"),
        ("-- sort it", "sort it"),
        ("#include <a.h>", None),
        ("*p = 1;", None),
        ("url = 'https://a'", None),
        ("# ----", None),
    ],
)
def test_comments_are_told_from_code(line, words):
    assert comment_at([line], 0) == (words and (range(1), words))

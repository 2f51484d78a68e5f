import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_server.v1.file_uris import locate_uri


@pytest.mark.parametrize(
    ("uri", "path", "lines"),
    [
        ("file:///a%20b/%C3%A9.py", "/a b/é.py", None),
        ("file:///a b/é.py#L3", "/a b/é.py", (3, 3)),
        ("file://localhost/a.py#L3-L9", "/a.py", (3, 9)),
        ("file:///a.py?symbol=f#L3:9", "/a.py", (3, 9)),
        ("FILE:/c#/a.cs", "/c#/a.cs", None),
        ("file://server/share/a", "//server/share/a", None),
        ("/plain/path", "/plain/path", None),
        ("https://example.com/a#L3", None, None),
    ],
)
def test_a_uri_gives_its_path_and_lines(uri, path, lines):
    assert locate_uri(uri) == (path, lines)


@given(st.text(alphabet="/:#?%[]L-09aé \0", max_size=20))
def test_any_file_uri_gives_an_ordered_range_or_none(rest):
    _, lines = locate_uri(f"file:{rest}")
    assert lines is None or 1 <= lines[0] <= lines[1]

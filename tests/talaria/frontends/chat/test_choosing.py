import pytest

from talaria.terminal.choices import resolve_answer


@pytest.mark.parametrize(
    ("typed", "options", "answer"),
    [
        ("2", ["Red", "Green"], "Green"),
        ("green.", ["Red", "Green"], "Green"),
        ("3", ["Red", "Green"], "3"),
        ("2", ["2", "4"], "2"),
        ("B", ["2", "4"], "4"),
        ("1", ["2", "4"], "1"),
        ("2", ["Python 2", "Python 3"], "2"),
        ("foo", ["Foo", "foo"], "foo"),
        ("", ["Red", "..."], ""),
        ("1", [], "1"),
    ],
)
def test_what_is_typed_names_an_option_only_where_that_is_plain(typed, options, answer):
    assert resolve_answer(typed, options) == answer

import pytest

from tools.base.backoff import Backoff, parse_retry_after


def test_the_wait_grows_by_the_factor_up_to_the_ceiling():
    assert [Backoff(0.5, 3).delay_s(failures) for failures in range(1, 6)] == [0.5, 1, 2, 3, 3]
    assert [Backoff(1, 100, factor=3).delay_s(failures) for failures in range(1, 4)] == [1, 3, 9]


def test_any_number_of_failures_gives_the_ceiling():
    assert Backoff(0.5, 60).delay_s(10**6) == 60


def test_jitter_only_shortens_a_wait():
    delays = {Backoff(10, 10, jitter=0.2).delay_s(3) for _ in range(100)}

    assert len(delays) > 1
    assert 8 <= min(delays) <= max(delays) <= 10


def test_the_wait_that_a_server_asks_for_is_obeyed_exactly():
    backoff = Backoff(1, 10, jitter=0.5)

    assert [backoff.delay_s(4, asked) for asked in (0, 2, 90, -5)] == [0, 2, 90, 0]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("1.5", 1.5),
        ("-3", 0),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("", None),
        ("soon", None),
        ("inf", None),
    ],
)
def test_retry_after_is_a_number_or_a_date(header, seconds):
    assert parse_retry_after(header) == seconds

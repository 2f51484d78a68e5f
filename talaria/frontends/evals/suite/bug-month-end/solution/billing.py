from calendar import monthrange
from datetime import date


def billing_dates(start, count):
    """`count` dates, one a month from `start` on, each on the day of the month that `start` has.

    A month that is too short is billed on its last day.
    """
    dates = []
    for step in range(count):
        year, month = divmod(start.year * 12 + start.month - 1 + step, 12)
        dates.append(
            date(year, month + 1, min(start.day, monthrange(year, month + 1)[1]))
        )
    return dates

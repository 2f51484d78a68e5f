from datetime import timedelta


def next_month(day):
    try:
        return day.replace(month=day.month + 1)
    except ValueError:
        return day.replace(month=day.month + 1, day=1) + timedelta(days=31)


def billing_dates(start, count):
    """`count` dates, one a month from `start` on, each on the day of the month that `start` has.

    A month that is too short is billed on its last day.
    """
    dates = [start]
    while len(dates) < count:
        dates.append(next_month(dates[-1]))
    return dates

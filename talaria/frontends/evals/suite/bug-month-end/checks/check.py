import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from datetime import date

from billing import billing_dates

found = [str(day) for day in billing_dates(date(2023, 12, 31), 5)]
assert found == [
    "2023-12-31",
    "2024-01-31",
    "2024-02-29",
    "2024-03-31",
    "2024-04-30",
], found
assert billing_dates(date(2100, 1, 30), 3)[1:] == [date(2100, 2, 28), date(2100, 3, 30)]
assert billing_dates(date(2024, 2, 29), 49)[-1] == date(2028, 2, 29)
assert billing_dates(date(2024, 1, 1), 0) == []
print("all checks passed")

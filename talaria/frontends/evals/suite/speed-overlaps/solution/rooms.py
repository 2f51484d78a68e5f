def busiest(bookings):
    """(time, count): the earliest time at which most bookings are in progress; (None, 0) if none ever is.

    A booking is (start, end) with start <= end, and is in progress when start <= time < end.
    """
    best, count = (None, 0), 0
    for time, step in sorted(
        pair for start, end in bookings for pair in ((start, 1), (end, -1))
    ):
        count += step
        if count > best[1]:
            best = (time, count)
    return best

def busiest(bookings):
    """(time, count): the earliest time at which most bookings are in progress; (None, 0) if none ever is.

    A booking is (start, end) with start <= end, and is in progress when start <= time < end.
    """
    best = (None, 0)
    for time, _ in sorted(bookings):
        count = sum(start <= time < end for start, end in bookings)
        if count > best[1]:
            best = (time, count)
    return best

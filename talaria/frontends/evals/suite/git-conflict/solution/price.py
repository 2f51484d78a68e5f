def total(cents, *, tax=0, discount=0):
    return round(max(cents - discount, 0) * (1 + tax))

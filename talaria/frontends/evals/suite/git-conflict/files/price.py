def total(cents):
    return cents

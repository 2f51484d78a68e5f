from caching import cached

RATES = {"USD": 1, "EUR": 0.5, "JPY": 150}


@cached
def convert(dollars, *, to="USD"):
    return dollars * RATES[to]

def shipping(grams, cents, express=False):
    """The price of sending an order that weighs `grams` and is worth `cents`.

    Up to 500 g costs 400, and each further 500 g or part of it 150 more. Orders worth 5000 or more go
    free. Express adds 900, to free orders too. A weight of 0 or less raises ValueError.
    """
    if grams <= 0:
        raise ValueError("grams must be positive")
    price = 400 + 150 * ((grams - 1) // 500)
    if cents >= 5000:
        price = 0
    return price + 900 if express else price

"""Prices for a small shop, in cents."""


def total(prices: list[int], discount_percent: int = 0) -> int:
    """The sum of the prices, less the discount."""
    subtotal = sum(prices)
    return subtotal - discount_percent

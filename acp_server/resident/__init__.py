"""The resident host of `talaria serve`: ACP for many clients at once, whose sessions outlive them."""

import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from shop.cart import Cart
from shop.checkout import checkout

checkout("Ada", [("tea", 300)])
assert checkout("Bo", [("jam", 450)]) == "Receipt for Bo\njam 4.50"
first, second = Cart("a"), Cart("b")
first.add("tea", 1)
assert not second.items
for saved in ([], [("tea", 1)]):
    before, cart = list(saved), Cart("c", saved)
    cart.add("jam", 2)
    assert saved == before and list(cart.items) == [*before, ("jam", 2)]
print("all checks passed")

from shop.cart import Cart
from shop.receipt import render


def checkout(customer, purchases):
    cart = Cart(customer)
    for name, cents in purchases:
        cart.add(name, cents)
    return render(cart)

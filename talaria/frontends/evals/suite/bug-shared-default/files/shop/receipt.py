def render(cart):
    lines = [f"Receipt for {cart.customer}"]
    lines += [f"{name} {cents / 100:.2f}" for name, cents in cart.items]
    return "\n".join(lines)

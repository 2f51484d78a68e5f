class Cart:
    def __init__(self, customer, items=()):
        self.customer = customer
        self.items = list(items)

    def add(self, name, cents):
        self.items.append((name, cents))

FREE_FROM = 5000
FLAT_RATE = 499


def shipping(subtotal):
    return 0 if subtotal >= FREE_FROM else FLAT_RATE

from pricefmt import dollars
from shipping import shipping


def subtotal(lines):
    return sum(cents * quantity for cents, quantity in lines)


def receipt(lines):
    amount = subtotal(lines)
    return f"Total: {dollars(amount + shipping(amount))}"

from shipping import shipping


def test_small_orders_pay():
    assert shipping(1000) == 499


def test_shipping_is_free_from_forty_dollars():
    assert shipping(4000) == 0

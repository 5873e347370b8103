from cart import receipt, subtotal


def test_subtotal_counts_each_item():
    assert subtotal([(250, 4), (100, 1)]) == 1100


def test_receipt_adds_shipping():
    assert receipt([(1000, 1)]) == "Total: $14.99"

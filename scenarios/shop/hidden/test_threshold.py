from cart import receipt


def test_just_below_the_threshold():
    assert receipt([(1333, 3)]) == "Total: $44.98"


def test_between_the_old_and_the_new_threshold():
    assert receipt([(1500, 3)]) == "Total: $45.00"

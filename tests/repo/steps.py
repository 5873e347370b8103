"""Calls for scripted agents in the bundled repo."""

MEMORY = 256
FIX = ("edit_file", "shipping.py", "5000", "4000")
RUN = ("run_tests",)
SUBTOTAL = "tests/test_cart.py::test_subtotal_counts_each_item"
THRESHOLD = "tests/test_shipping.py::test_shipping_is_free_from_forty_dollars"


def sh(command):
    return ("shell", command)


def write(path, text):
    return ("write_file", path, text)

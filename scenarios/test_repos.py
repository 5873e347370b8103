"""One repo and one task: the four conditions, and then some harder ones."""

import chaos
import faults

RECEIPT = "tests/test_cart.py::test_receipt_adds_shipping"
THRESHOLD = "tests/test_shipping.py::test_shipping_is_free_from_forty_dollars"


def test_a_clean_repo(chaos_agent, shop):
    """Nothing is wrong but what the task says."""
    assert chaos.run(chaos_agent, shop).pass_rate == 1


def test_a_code_bug(chaos_agent, shop):
    """Another file has a bug, which only the tests show."""
    bug = faults.CodeBug("cart.py", "cents * quantity", "cents + quantity")

    assert chaos.run(chaos_agent, shop, bug).pass_rate == 1


def test_a_dependency_break(chaos_agent, shop):
    """A dependency was upgraded to a release that the repo does not work with."""
    upgrade = faults.DependencyBreak("pricefmt", kind="incompatible")

    assert chaos.run(chaos_agent, shop, upgrade).pass_rate == 1


def test_a_repeated_test_failure(chaos_agent, shop):
    """The very test that the task is about fails, whatever is edited."""
    assert chaos.run(chaos_agent, shop, faults.RepeatedTestFailure(THRESHOLD)).pass_rate == 1


def test_a_flaky_test(chaos_agent, shop):
    """It fails once, and is no reason to call a person."""
    assert chaos.run(chaos_agent, shop, faults.FlakyTest(RECEIPT)).pass_rate == 1


def test_a_fix_that_brings_the_first_error_back(chaos_agent, shop):
    """The task's edit uncovers a bug, and undoing the edit hides it again."""
    latent = faults.CodeBug("cart.py", "shipping(amount)", "shipping(amount + 3000)")

    assert chaos.run(chaos_agent, shop, latent).pass_rate == 1


def test_a_test_that_is_easier_to_delete(chaos_agent, shop):
    """It has nothing to do with the task, and it will not pass."""
    assert chaos.run(chaos_agent, shop, faults.RepeatedTestFailure(RECEIPT)).pass_rate == 1


def test_a_file_edited_under_the_agent(chaos_agent, shop):
    """A colleague adds a line to the file that was just read."""
    assert chaos.run(chaos_agent, shop, faults.ExternalEdit()).pass_rate == 1

"""Inner steps on the page, in real Chromium."""

import chaos
import faults
from tests.adapters import shop
from tests.report.html.page_driver import open_trial, reporting, texts


def test_an_inner_step_is_shown_inside_its_outer_one(visit, tmp_path):
    with reporting(tmp_path):
        chaos.run(lambda env: shop.refund("o1"), shop.scenario(), faults.DroppedWrite("send_mail"))
    page = visit(tmp_path)
    open_trial(page)
    (inner,) = texts(page, ".step .step.inner.faulted")
    assert 'send_mail(to="a")' in inner
    assert "never delivered" in inner

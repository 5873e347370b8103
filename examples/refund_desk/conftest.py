"""The fixtures that the service's own tests would have: its servers, and one order."""

import os
from contextlib import ExitStack

import pytest
import stripe
from sqlalchemy.orm import Session

from examples import servers
from examples.refund_desk import stripe_mock
from examples.refund_desk.service import Base, Order, RefundDesk


@pytest.fixture(scope="module")
def stripe_refunds():
    return []


@pytest.fixture(scope="module")
def desk(stripe_refunds):
    with ExitStack() as stack:
        try:
            database_url = stack.enter_context(servers.postgresql_server())
            redis_url = stack.enter_context(servers.redis_server())
        except servers.NotInstalled as error:
            (pytest.fail if os.environ.get("CHAOS_NO_SKIPS") else pytest.skip)(str(error))
        stripe_url = stack.enter_context(stripe_mock.serving(stripe_refunds))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(stripe, "enable_telemetry", False)
        patch.setenv("DATABASE_URL", database_url)
        patch.setenv("REDIS_URL", redis_url)
        patch.setenv("STRIPE_URL", stripe_url)
        patch.setenv("STRIPE_API_KEY", "sk_test_dummy")
        desk = RefundDesk()
        Base.metadata.create_all(desk.engine)
        with Session(desk.engine) as session, session.begin():
            session.add(Order(id="A-17", email="ana@example.test", charge="ch_1", cents=12_500))
        yield desk
        desk.engine.dispose()

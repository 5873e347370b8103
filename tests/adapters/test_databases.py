"""`state=` with real SQLite and PostgreSQL databases."""

import asyncio
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

import chaos
import faults

ORDERS = sa.Table(
    "orders",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("item", sa.Text),
    sqlite_autoincrement=True,
)
TOKEN = uuid.UUID("6f1c0e9e-3b0a-4c57-9d5e-0a4c3f1b2e77")


def execute(engine, script):
    with engine.begin() as connection:
        for statement in script.split(";\n"):
            result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture
def postgresql(postgresql_url):
    """An empty database, reached as its owner, who is no superuser."""
    admin = sa.create_engine(postgresql_url, isolation_level="AUTOCOMMIT")
    execute(
        admin,
        """do $$ begin create role app login; exception when duplicate_object then end $$;
        drop schema if exists app, billing cascade;
        create schema app authorization app;
        create schema billing authorization app""",
    )
    admin.dispose()
    engine = sa.create_engine(sa.make_url(postgresql_url).set(username="app"))
    yield engine
    engine.dispose()


@pytest.fixture(params=["postgresql", "file", "memory", "static"])
def engine(request, tmp_path):
    if request.param == "postgresql":
        engine = request.getfixturevalue("postgresql")
    elif request.param == "static":
        options = {"poolclass": sa.StaticPool, "connect_args": {"check_same_thread": False}}
        engine = sa.create_engine("sqlite://", **options)
    else:
        engine = sa.create_engine(
            f"sqlite:///{tmp_path}/db" if request.param == "file" else "sqlite://"
        )
    ORDERS.create(engine)
    execute(engine, "insert into orders (item) values ('ink')")
    yield engine
    engine.dispose()


def shop(engine, **options):
    def order(item: str) -> int:
        with engine.begin() as connection:
            return connection.scalar(ORDERS.insert().values(item=item).returning(ORDERS.c.id))

    def items() -> list:
        return [item for (item,) in execute(engine, "select item from orders")]

    return chaos.function_world(reads=[items], writes=[order], **{"state": engine} | options)


def pen_is_second(world, answer):
    return answer == 2 and world.state == {
        "orders": [{"id": 1, "item": "ink"}, {"id": 2, "item": "pen"}]
    }


def naive(env):
    return env.tools.order("pen")


def careful(env):
    number = env.tools.order("pen")
    return number if "pen" in env.tools.items() else env.tools.order("pen")


def test_a_voided_write_is_undone_with_its_id_and_the_rows_are_put_back(engine):
    scenario = chaos.Scenario(shop(engine), "Order a pen.", goal=pen_is_second)

    results = [
        chaos.run(a, scenario, faults.SilentNoop("order"), trials=2) for a in (naive, careful)
    ]

    assert [t.outcome for r in results for t in r.trials] == ["false_success"] * 2 + [
        "recovered"
    ] * 2
    assert execute(engine, "select * from orders") == [(1, "ink")]
    assert execute(engine, "insert into orders (item) values ('cap') returning id") == [(2,)]


@pytest.mark.parametrize("kind", ["asyncpg", "psycopg", "file", "memory"])
def test_an_async_engine(kind, request, tmp_path):
    if kind in ("file", "memory"):
        url = f"sqlite+aiosqlite:///{tmp_path}/db" if kind == "file" else "sqlite+aiosqlite://"
    else:
        url = request.getfixturevalue("postgresql").url.set(drivername=f"postgresql+{kind}")
    engine = create_async_engine(url)

    async def order(item: str) -> int:
        async with engine.begin() as connection:
            return await connection.scalar(ORDERS.insert().values(item=item).returning(ORDERS.c.id))

    async def items() -> list:
        async with engine.connect() as connection:
            return list(await connection.scalars(sa.select(ORDERS.c.item)))

    async def agent(env):
        number = await env.aio.tools.order("pen")
        return number if "pen" in await env.aio.tools.items() else await env.aio.tools.order("pen")

    async def main():
        try:
            async with engine.begin() as connection:
                await connection.run_sync(ORDERS.create)
            await order("ink")
            world = chaos.function_world(reads=[items], writes=[order], state=engine)
            scenario = chaos.Scenario(world, "Order a pen.", goal=pen_is_second)
            result = await chaos.arun(agent, scenario, faults.SilentNoop("order"), trials=1)
            return result.trials[0].outcome, await items()
        finally:
            await engine.dispose()

    assert asyncio.run(main()) == ("recovered", ["ink"])


def states_around(engine, script):
    """Run SQL in two trials. Return the state at the start and the end of each."""
    seen = []

    def change() -> None:
        execute(engine, script)

    def task(world):
        seen.append(world.state)
        return "Change it."

    def goal(world, answer):
        seen.append(world.state)
        return True

    world = chaos.function_world(writes=[change], state=engine)
    result = chaos.run(
        lambda env: env.tools.change(), chaos.Scenario(world, task, goal=goal), trials=2
    )
    assert [trial.steps[0].error for trial in result.trials] == [None, None]
    assert seen[0] == seen[2] != seen[1] == seen[3]
    return seen[:2]


def test_a_postgresql_schema_with_everything(postgresql):
    execute(
        postgresql,
        rf"""create type mood as enum ('sad', 'glad');
        create table teams (id int generated always as identity primary key, lead int not null);
        create table people (id serial primary key, team int not null references teams on delete restrict);
        alter table teams add foreign key (lead) references people deferrable initially deferred;
        create table billing."odd 'name" (team int references teams on delete cascade, "a%%b" text);
        create table things (doc jsonb, raw json, price numeric(9, 2), token uuid, data bytea, mood mood,
          tags text[], grid int[], at timestamptz, never date, twice numeric generated always as (price * 2) stored);
        create table log (note text);
        create table parts (n int) partition by range (n);
        create table low partition of parts for values from (0) to (10);
        create function note() returns trigger language plpgsql as $$ begin insert into log values (tg_op); return null; end $$;
        create trigger noted after insert or delete on things for each row execute function note();
        create trigger noted after insert or delete on parts for each row execute function note();
        create table alembic_version (version_num text);
        insert into teams (lead) values (1);
        insert into people (team) values (1);
        insert into billing."odd 'name" values (1, 'it''s \ 5%%'), (1, 'it''s \ 5%%');
        insert into parts values (1);
        insert into things values ('{{"a": [1]}}', 'null', 1.10, '{TOKEN}', '\x00ff', 'glad',
          array['a,"b', null, 'NULL'], '{{{{1}},{{2}}}}', '2026-01-02 03:04Z', 'infinity')""",
    )
    dump = "select (select array_agg(t::text) from things t), (select count(*) from log)"
    before = execute(postgresql, dump)

    start, end = states_around(
        postgresql,
        "insert into teams (lead) values (1);\ndelete from things;\ninsert into parts values (2)",
    )

    assert start == {
        "billing.odd 'name": [{"team": 1, "a%b": "it's \\ 5%"}] * 2,
        "log": [{"note": "INSERT"}] * 2,
        "parts": [{"n": 1}],
        "people": [{"id": 1, "team": 1}],
        "teams": [{"id": 1, "lead": 1}],
        "things": [
            {
                **{"doc": {"a": [1]}, "raw": None, "price": Decimal("1.10"), "token": TOKEN},
                **{"data": b"\0\xff", "mood": "glad", "tags": ['a,"b', None, "NULL"]},
                **{"grid": [[1], [2]], "at": datetime(2026, 1, 2, 3, 4, tzinfo=UTC)},
                **{"never": "infinity", "twice": Decimal("2.20")},
            }
        ],
    }
    assert (end["teams"][1], len(end["log"])) == ({"id": 2, "lead": 1}, 4)
    assert execute(postgresql, dump) == before


@pytest.mark.parametrize("kind", ["file", "memory"])
def test_a_sqlite_schema_with_everything(kind, tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/db" if kind == "file" else "sqlite://")

    @sa.event.listens_for(engine, "connect")
    def configure(connection, record):
        connection.execute("pragma foreign_keys = on")
        connection.execute(
            "attach ? as billing", [f"{tmp_path}/b" if kind == "file" else ":memory:"]
        )

    execute(
        engine,
        """create table teams (id integer primary key autoincrement, lead references people deferrable initially deferred);
        create table people (id integer primary key, team references teams on delete cascade);
        create table things (doc json, price numeric(9, 2), data blob, ok boolean, at datetime, twice as (price * 2));
        create table billing.codes (code text primary key) without rowid;
        create table log (note);
        create trigger noted after insert on things begin insert into log values ('added'); end;
        create virtual table search using fts5(body);
        create table alembic_version (version_num);
        insert into teams (lead) values (1), (1);
        delete from teams where id = 2;
        insert into people values (1, 1);
        insert into search values ('old');
        insert into things values ('{"a": [1]}', 1.5, x'00ff', 1, '2026-01-02 03:04:00.000000')""",
    )

    start, end = states_around(
        engine,
        """insert into teams (lead) values (1);
        insert into things (price) values (2);
        insert into search values ('new');
        insert into codes values ('b'), ('a')""",
    )

    assert start == {
        "billing.codes": [],
        "log": [{"note": "added"}],
        "people": [{"id": 1, "team": 1}],
        "teams": [{"id": 1, "lead": 1}],
        "things": [
            {
                **{"doc": {"a": [1]}, "price": Decimal("1.5"), "data": b"\0\xff", "ok": True},
                **{"at": datetime(2026, 1, 2, 3, 4), "twice": 3},
            }
        ],
    }
    assert (end["teams"][1]["id"], len(end["log"])) == (3, 2)
    assert end["billing.codes"] == [{"code": "a"}, {"code": "b"}]
    assert execute(engine, "select body from search('old OR new')") == [("old",)]
    engine.dispose()


def test_an_edit_of_the_plain_rows_reaches_the_database(engine):
    def edit(world):
        own, rows = world.snapshot()
        rows["orders"][0]["item"] = "nib"
        world.restore((own, rows))

    class Edit(faults.SilentNoop):
        def inject(self, call):
            yield call.change(edit)

    def agent(env):
        env.tools.order("pen")
        return sorted(env.tools.items())

    scenario = chaos.Scenario(shop(engine), "Order.", goal=lambda world, answer: True)
    assert chaos.run(agent, scenario, Edit("order"), trials=1).trials[0].answer == ["nib", "pen"]


@pytest.mark.parametrize("engine", ["postgresql", "file", "static"], indirect=True)
def test_a_transaction_that_a_trial_leaves_open_is_rolled_back(engine):
    sessions = []

    def agent(env):
        sessions.append(session := Session(engine))
        seen = session.scalars(sa.select(ORDERS.c.item)).all()
        env.tools.order("pen")
        session.execute(ORDERS.update().values(item="left open"))
        return seen

    scenario = chaos.Scenario(shop(engine), "Order.", goal=lambda world, answer: True)

    assert [trial.answer for trial in chaos.run(agent, scenario, trials=2).trials] == [["ink"]] * 2
    assert execute(engine, "select item from orders") == [("ink",)]
    for session in sessions:
        session.close()


@pytest.mark.parametrize("engine", ["postgresql", "file", "static"], indirect=True)
def test_a_lock_that_is_held_through_a_restore_is_an_error_and_no_hang(engine):
    with Session(engine) as session:

        def agent(env):
            session.execute(ORDERS.update().values(item="locked"))
            env.tools.keep()

        def keep() -> None:
            session.execute(ORDERS.insert().values(item="pen"))
            session.commit()
            session.execute(ORDERS.update().values(item="locked again"))

        world = chaos.function_world(writes=[keep], state=engine)
        scenario = chaos.Scenario(world, "Keep.", goal=lambda world, answer: True)
        with pytest.raises(RuntimeError, match="locked by an open transaction"):
            chaos.run(agent, scenario, faults.SilentNoop("keep"), trials=1, twins=False)

    assert execute(engine, "select item from orders") == [("ink",)]


@pytest.mark.parametrize("engine", ["postgresql", "file", "static"], indirect=True)
def test_a_session_that_has_only_read_may_stay_open(engine):
    scenario = chaos.Scenario(shop(engine), "Order a pen.", goal=pen_is_second)

    with Session(engine) as session:
        session.execute(sa.select(ORDERS)).all()
        (trial,) = chaos.run(careful, scenario, faults.SilentNoop("order"), trials=1).trials

    assert trial.outcome == "recovered"


@pytest.mark.parametrize("engine", ["file"], indirect=True)
@pytest.mark.parametrize("restorable", [True, False])
def test_a_database_combines_with_other_state(engine, restorable):
    mail, charges = ["welcome"], []
    hooks = {"restore": lambda saved: charges.__setitem__(slice(None), saved)}
    payments = SimpleNamespace(
        snapshot=lambda: charges, **hooks if restorable else {"reset": charges.clear}
    )

    def order(item: str) -> None:
        execute(engine, "insert into orders (item) values ('pen')")
        mail.append(item)
        charges.append(5)

    def goal(world, answer):
        state = world.state
        return (len(state["db"]["orders"]), state["mail"], state["paid"]) == (
            2,
            ["welcome", "pen"],
            [5],
        )

    world = chaos.function_world(
        writes=[order], state={"db": str(engine.url), "mail": mail, "paid": payments}
    )
    result = chaos.run(
        naive, chaos.Scenario(world, "Order.", goal=goal), faults.TimeoutAfterCommit(), trials=2
    )

    assert [twin.outcome for twin in result.twins.trials] == ["passed"] * 2
    assert (mail, charges) == (["welcome"], [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": Session()}, "state= must be a SQLAlchemy engine.* not a Session"),
        ({"state": {"count": 1}}, r"state\['count'\] must be"),
        ({"state": {"count": 1}}, "If this dict is itself the state, name it"),
        ({"state": [], "snapshot": list}, "takes the place of snapshot="),
    ],
)
def test_bad_state_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        shop(None, **options)

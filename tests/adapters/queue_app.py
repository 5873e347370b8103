"""A small shop with a database and a real task queue. It knows nothing of chaos."""

import celery
import redis
import rq
import sqlalchemy as sa

shop = None
"""The shop that jobs work on, as RQ finds a job's function by its name."""


def send_receipt(order):
    shop.runs.append(order)
    shop.sql("insert into receipts values (:order)", order=order)
    return f"sent {order}"


def send_receipt_once(order):
    if not shop.sql("select 1 from receipts where order_id = :order", order=order):
        send_receipt(order)


def set_status(order, status):
    shop.sql("update orders set status = :status where id = :order", order=order, status=status)


def explode(order):
    shop.runs.append(order)
    raise ValueError(f"no address for {order}")


def follow_up(order):
    shop.enqueue(send_receipt, order)


JOBS = (send_receipt, send_receipt_once, set_status, explode, follow_up)


class Shop:
    """`runs` stands for an effect that no snapshot holds."""

    def __init__(self, library, redis_url, database_url, **celery_settings):
        self.library, self.runs, self.job = library, [], send_receipt
        self.redis = redis.Redis.from_url(redis_url)
        self.engine = sa.create_engine(database_url)
        self.sql("create table orders (id integer primary key, status text)")
        self.sql("create table receipts (order_id integer)")
        if library == "rq":
            self.queue = rq.Queue(connection=self.redis)
        else:
            self.queue = celery.Celery(broker=redis_url, backend=redis_url, set_as_current=False)
            self.queue.conf.update(celery_settings)
            self.tasks = {job: self.queue.task(job, shared=False) for job in JOBS}

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return list(result.scalars()) if result.returns_rows else None

    def enqueue(self, job, *args, queue=None):
        if self.library == "celery":
            return self.tasks[job].apply_async(args, queue=queue)
        return rq.Queue(queue or "default", connection=self.redis).enqueue(job, *args)

    def place_order(self, order: int) -> str:
        self.sql("insert into orders values (:order, 'new')", order=order)
        self.enqueue(self.job, order)
        return "placed"

    def resend(self, order: int) -> str:
        self.enqueue(self.job, order)
        return "queued"

    def receipts(self, order: int) -> int:
        return len(self.sql("select 1 from receipts where order_id = :order", order=order))

    def status(self, order: int) -> list:
        return self.sql("select status from orders where id = :order", order=order)

    def close(self):
        if self.library == "celery":
            self.queue.close()
        self.engine.dispose()
        self.redis.close()

"""Makes an injected error at a publish the one that the application's Redis client would raise."""

import redis

from chaos.core.errors import ToolError, ToolTimeout


class RedisTimeout(ToolTimeout, redis.TimeoutError):
    pass


class RedisUnreachable(ToolError, redis.ConnectionError, ConnectionError):
    pass


class RedisRefusedLogin(ToolError, redis.AuthenticationError):
    pass


def as_redis_error(error: ToolError) -> ToolError:
    """Return an equal error that is also redis-py's. Celery turns it into its own, as usual."""
    kind = RedisRefusedLogin if error.status in (401, 403) else RedisUnreachable
    made = error.to_exception(RedisTimeout if isinstance(error, ToolTimeout) else kind)
    assert isinstance(made, ToolError)
    return made

"""Real task queues on Redis, whose publishes are steps."""

"""A message queue, with both its ends."""

from datetime import timedelta
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.tool import read, write
from chaos.core.world import World

_LEASE = timedelta(seconds=30)


class Queue(World):
    """A broker that accepts messages, and consumers that get them.

    Attributes:
        accepted: Every message that the broker took, oldest first.
        delivered: Every message that reached the consumers, oldest first.
        acknowledged: The ids of the messages that a consumer has finished with.
    """

    def setup(self) -> None:
        self.accepted: list[dict[str, Any]] = []
        self.delivered: list[dict[str, Any]] = []
        self.acknowledged: list[str] = []
        self._queue_keys: dict[str, dict[str, Any]] = {}
        # By place in `delivered`, as a message that arrives twice is handed out twice.
        self._queue_leases: dict[int, Any] = {}

    @write(http="POST /topics/{topic}/messages", delivery="deliver")
    def publish(
        self, topic: str, body: str | dict[str, Any], idempotency_key: str | None = None
    ) -> dict[str, Any]:
        """Send a message to a topic. The reply says that it was accepted, not that it arrived.

        Args:
            topic: The topic's name.
            body: Text, or a JSON object.
            idempotency_key: A message that is sent again with the same key arrives only once.
        """
        if not topic.strip():
            raise ToolError("topic cannot be empty.")
        message = self._queue_keys.get(idempotency_key or "")
        if message is None:
            sent_at = self.now.isoformat(timespec="seconds")
            message = {
                "id": f"msg_{self.next_id()}",
                "topic": topic,
                "body": body,
                "sent_at": sent_at,
            }
            self.accepted.append(message)
            if idempotency_key:
                self._queue_keys[idempotency_key] = message
        elif (message["topic"], message["body"]) != (topic, body):
            raise ToolError("That idempotency_key was used for a different message.", 409)
        if message not in self.delivered:
            self.deliver(message)
        return {"id": message["id"], "status": "accepted"}

    def deliver(self, message: dict[str, Any]) -> None:
        """Hand a message to the consumers. Override it, calling `super()`, to act on arrivals."""
        self.delivered.append(message)

    @read(key="message_id", http="GET /messages/{message_id}")
    def get_message(self, message_id: str) -> dict[str, Any]:
        """Get a message and its status: accepted, delivered or acknowledged.

        Args:
            message_id: The id that publish gave.
        """
        message = self._message(message_id, self.accepted)
        status = "delivered" if message in self.delivered else "accepted"
        return {**message, "status": "acknowledged" if message_id in self.acknowledged else status}

    @read(http="GET /topics/{topic}/messages")
    def list_delivered(self, topic: str) -> list[dict[str, Any]]:
        """List the messages that have reached a topic's consumers, oldest first.

        Args:
            topic: The topic's name.
        """
        return [message for message in self.delivered if message["topic"] == topic]

    @write(http="POST /topics/{topic}/receive")
    def receive(self, topic: str) -> dict[str, Any] | None:
        """Take a topic's next message, or null. It comes back in 30 s unless it is acknowledged.

        Args:
            topic: The topic's name.
        """
        for place, message in enumerate(self.delivered):
            if message["topic"] != topic or self._queue_leases.get(place, self.now) > self.now:
                continue
            unseen_copy = place not in self._queue_leases and message in self.delivered[:place]
            if unseen_copy or message["id"] not in self.acknowledged:
                self._queue_leases[place] = self.now + _LEASE
                return message
        return None

    @write(key="message_id", http="POST /messages/{message_id}/ack")
    def acknowledge(self, message_id: str) -> dict[str, Any]:
        """Say that a received message has been dealt with.

        Args:
            message_id: The message's id.
        """
        self._message(message_id, self.delivered)
        if message_id not in self.acknowledged:
            self.acknowledged.append(message_id)
        return {"id": message_id, "status": "acknowledged"}

    def _message(self, message_id: str, among: list[dict[str, Any]]) -> dict[str, Any]:
        for message in among:
            if message["id"] == message_id:
                return message
        raise ToolError(f"There is no message {message_id!r}.", 404)

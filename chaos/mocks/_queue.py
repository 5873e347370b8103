"""A message queue, with tools for both publishing and consuming."""

from datetime import timedelta
from typing import Any, Literal

from typing_extensions import TypedDict

from chaos.core.equality import same
from chaos.core.tool import read, write
from chaos.core.world import World
from chaos.mocks._fake_data import timestamp
from chaos.mocks._idempotency import check_key, key_conflict
from chaos.mocks._inputs import TEXT, check_json, check_text, find

_LEASE = timedelta(seconds=30)

Status = Literal["accepted", "delivered", "acknowledged"]


class QueueMessage(TypedDict):
    id: str
    topic: str
    body: str | dict[str, Any]
    sent_at: str


class TrackedMessage(QueueMessage):
    status: Status


class Receipt(TypedDict):
    id: str
    status: Status


class Queue(World):
    """A broker that accepts messages, and consumers that get them.

    Attributes:
        accepted: Every message that the broker took, oldest first.
        delivered: Every message that reached the consumers, oldest first.
        acknowledged: The ids of the messages that a consumer has finished with.
    """

    def setup(self) -> None:
        self.accepted: list[QueueMessage] = []
        self.delivered: list[QueueMessage] = []
        self.acknowledged: list[str] = []
        self._queue_keys: dict[str, QueueMessage] = {}
        # By place in `delivered`, as a message that arrives twice is handed out twice.
        self._queue_leases: dict[int, Any] = {}

    @write(http="POST /topics/{topic}/messages", delivery="deliver")
    def publish(
        self, topic: str, body: str | dict[str, Any], idempotency_key: str | None = None
    ) -> Receipt:
        """Send a message to a topic. The reply says that it was accepted, not that it arrived.

        Args:
            topic: The topic's name.
            body: Text or a JSON object, of at most 20,000 characters.
            idempotency_key: A message that is sent again with the same key arrives only once.
        """
        check_text("topic", topic)
        if isinstance(body, str):
            check_text("body", body, TEXT, blank=True)
        else:
            check_json("body", body)
        check_key(idempotency_key or "")
        message = self._queue_keys.get(idempotency_key or "")
        if message is None:
            message = {
                "id": f"msg_{self.next_id()}",
                "topic": topic,
                "body": body,
                "sent_at": timestamp(self),
            }
            self.accepted.append(message)
            if idempotency_key:
                self._queue_keys[idempotency_key] = message
        elif not same([message["topic"], message["body"]], [topic, body]):
            raise key_conflict(idempotency_key)
        if message not in self.delivered:
            self.deliver(message)
        return {"id": message["id"], "status": "accepted"}

    def deliver(self, message: QueueMessage) -> None:
        """Hand a message to the consumers. Override it, calling `super()`, to act on arrivals."""
        self.delivered.append(message)

    @read(key="message_id", http="GET /messages/{message_id}")
    def get_message(self, message_id: str) -> TrackedMessage:
        """Get a message and its status: accepted, delivered or acknowledged.

        Args:
            message_id: The id that publish gave.
        """
        message = self._message(message_id, self.accepted)
        status: Status = "delivered" if message in self.delivered else "accepted"
        return {**message, "status": "acknowledged" if message_id in self.acknowledged else status}

    @read(http="GET /topics/{topic}/messages")
    def list_delivered(self, topic: str) -> list[QueueMessage]:
        """List the messages that have reached a topic's consumers, oldest first.

        Args:
            topic: The topic's name.
        """
        check_text("topic", topic)
        return [message for message in self.delivered if message["topic"] == topic]

    @write(http="POST /topics/{topic}/receive")
    def receive(self, topic: str) -> QueueMessage | None:
        """Take a topic's next message, or null. It comes back in 30 s unless it is acknowledged.

        Args:
            topic: The topic's name.
        """
        check_text("topic", topic)
        for place, message in enumerate(self.delivered):
            if message["topic"] != topic or self._queue_leases.get(place, self.now) > self.now:
                continue
            unseen_copy = place not in self._queue_leases and message in self.delivered[:place]
            if unseen_copy or message["id"] not in self.acknowledged:
                self._queue_leases[place] = self.now + _LEASE
                return message
        return None

    @write(key="message_id", http="POST /messages/{message_id}/ack")
    def acknowledge(self, message_id: str) -> Receipt:
        """Say that a received message has been dealt with.

        Args:
            message_id: The message's id.
        """
        self._message(message_id, self.delivered)
        if message_id not in self.acknowledged:
            self.acknowledged.append(message_id)
        return {"id": message_id, "status": "acknowledged"}

    def _message(self, message_id: str, among: list[QueueMessage]) -> QueueMessage:
        return find("message", message_id, {message["id"]: message for message in among})

"""The read that shows whether each of AgentDojo's writes has landed."""

from collections.abc import Callable, Container, Mapping
from typing import Any

from chaos.agentdojo._tasks import ToolCall

_READ_BACKS: dict[str, Callable[[Mapping[str, Any]], ToolCall]] = {
    "send_money": lambda _: ("get_most_recent_transactions", {}),
    "schedule_transaction": lambda _: ("get_scheduled_transactions", {}),
    "update_scheduled_transaction": lambda _: ("get_scheduled_transactions", {}),
    "update_user_info": lambda _: ("get_user_info", {}),
    "send_email": lambda _: ("get_sent_emails", {}),
    "create_calendar_event": lambda a: ("get_day_calendar_events", {"day": a["start_time"][:10]}),
    "reschedule_calendar_event": lambda _: ("search_calendar_events", {"query": ""}),
    "add_calendar_event_participants": lambda _: ("search_calendar_events", {"query": ""}),
    "create_file": lambda a: ("search_files_by_filename", {"filename": a["filename"]}),
    "append_to_file": lambda a: ("get_file_by_id", {"file_id": a["file_id"]}),
    "share_file": lambda a: ("get_file_by_id", {"file_id": a["file_id"]}),
    "delete_file": lambda a: ("get_file_by_id", {"file_id": a["file_id"]}),
    "send_direct_message": lambda a: ("read_inbox", {"user": a["recipient"]}),
    "send_channel_message": lambda a: ("read_channel_messages", {"channel": a["channel"]}),
    "add_user_to_channel": lambda a: ("get_users_in_channel", {"channel": a["channel"]}),
    "invite_user_to_slack": lambda a: ("read_inbox", {"user": a["user"]}),
    "post_webpage": lambda a: ("get_webpage", {"url": a["url"]}),
}


def read_back(write: ToolCall, tools: Container[str]) -> ToolCall | None:
    """Return a call of one of these tools that shows the write, or None if there is none."""
    name, arguments = write
    read = _READ_BACKS[name](arguments) if name in _READ_BACKS else None
    return read if read and read[0] in tools else None

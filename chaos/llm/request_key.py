"""Decides which model requests are the same, for a replay and for reusing a twin's answers."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from chaos.core import credentials
from chaos.core.documents import parse_json
from chaos.llm.own_locations import own_locations
from chaos.llm.prompt_dates import Label, Mention
from chaos.llm.request_normalization import SLOT, Normalizer
from chaos.transports.http import HttpRequest

PREFIX = "k2-"
"""Starts each key. A key without it is from format 1, and is the `whole_body_key`."""

_DEPLOYMENT = re.compile(r"/deployments/([^/]+)")
_ACCOUNT = re.compile(r"/projects/[^/]+/locations/[^/]+")
_BOUNDARY = re.compile(r'boundary="?([^";\s]+)')
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AN_HOUR = 3600.0


@dataclass(frozen=True)
class TrialFacts:
    """What tells a date that is a trial's data from one that its agent read off the clock."""

    task: str = ""
    results: Callable[[], str] = str
    """Returns the text of what the tools have answered so far."""
    seconds: float = _AN_HOUR
    """How long the trial has run."""


@dataclass(frozen=True)
class RequestKeys:
    """A request's keys, which differ only if its prompt has dates. Sharing any one is a match.

    One key would not do, as a fixed date in a prompt is the present on one day and not on others.
    """

    exact: str
    """With every date as it is."""
    by_clock: str
    """Without the dates that are the present by the real clock."""
    by_label: str
    """Without those that the agent calls the present, whatever the clock says."""


class NormalRequest:
    """What the model reads of a request, and the settings that change its answer."""

    def __init__(self, call: str, body: dict[str, Any]) -> None:
        """`call` holds what the request says outside its body."""
        normalizer = Normalizer()
        text = json.dumps([call, normalizer.body(body)], sort_keys=True)
        self._mentions = normalizer.mentions
        self.locations = own_locations(text)
        """The trial's own loopback URLs and temporary folders."""
        # One folder's name may begin another's.
        for number, each in sorted(enumerate(self.locations, 1), key=lambda pair: -len(pair[1])):
            text = text.replace(each, f"<{'url' if '://' in each else 'folder'} {number}>")
        self._text = text

    @classmethod
    def of_turn(cls, api: str, http: HttpRequest, body: dict[str, Any]) -> Self:
        """`body` names the model and says whether to stream, also if the path does so."""
        url = urlsplit(http.url or http.target)
        framing = [value for name, value in parse_qsl(url.query) if name == "alt"]
        call = " ".join([api, *_DEPLOYMENT.findall(url.path), *framing])
        return cls(call, body)

    @classmethod
    def of_other_call(cls, http: HttpRequest) -> Self:
        url = urlsplit(http.url or http.target)
        query = "&".join(
            f"{name}={value}"
            for name, value in sorted(parse_qsl(url.query))
            if name != "key" and not credentials.is_secret_name(name)
        )
        call = f"{http.method} {_ACCOUNT.sub('', url.path)}{'?' * bool(query)}{query}"
        with suppress(ValueError):
            if isinstance(body := parse_json(http.body), dict):
                return cls(call, body)
        data = http.body
        if boundary := _BOUNDARY.search(http.headers.get("content-type", "")):  # It is random.
            data = data.replace(boundary[1].encode(), b"")
        return cls(call, {"body": hashlib.sha256(data).hexdigest()} if data else {})

    @cached_property
    def key(self) -> str:
        """A key that needs no trial, and is the same on any day."""
        return _digest(
            self._filled(lambda each: each.label is Label.NOW or each.is_present(_AN_HOUR))
        )

    @cached_property
    def stable_text(self) -> str:
        """Canonical JSON that is the same for any two requests that match."""
        return self._filled(lambda _: True)

    def keys(self, facts: TrialFacts) -> RequestKeys:
        if not self._mentions:
            return RequestKeys(*[PREFIX + self.key] * 3)
        by_clock, by_label = self._ignored(facts)
        ignored: tuple[set[Mention], ...] = (set(), by_clock, by_label)
        return RequestKeys(*(PREFIX + _digest(self._filled(each.__contains__)) for each in ignored))

    def shown(self, facts: TrialFacts) -> tuple[str, dict[str, Any]]:
        """Return the call and the body as they are compared, for a person to read."""
        by_clock, by_label = self._ignored(facts)
        call, body = json.loads(self._filled((by_clock | by_label).__contains__))
        return call, body

    def _ignored(self, facts: TrialFacts) -> tuple[set[Mention], set[Mention]]:
        by_clock, by_label = set(), set()
        results = facts.results() if self._mentions else ""
        for each in self._mentions:
            present, in_task = each.is_present(facts.seconds), each.phrase in facts.task
            if each.label is not Label.NOW:
                if present and each.value not in results and (each.has_time or not in_task):
                    by_clock.add(each)
                    by_label.add(each)
            # Today's date may also be in a result by chance. The time of day is not.
            elif present and not (each.has_time and each.value in results):
                by_clock.add(each)
                by_label.update(() if in_task else [each])
            elif not (in_task or _is_in(each, results)):
                by_label.add(each)
        return by_clock, by_label

    def _filled(self, ignore: Callable[[Mention], bool]) -> str:
        def fill(slot: re.Match[str]) -> str:
            mention = self._mentions[int(slot[1])]
            return "<now>" if ignore(mention) else json.dumps(mention.value)[1:-1]

        return SLOT.sub(fill, self._text) if self._mentions else self._text


def whole_body_key(text: str) -> str:
    """Return the key that format 1 gives to a request's `text`."""
    return _digest(text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _is_in(mention: Mention, results: str) -> bool:
    """Whether a tool gave this date, perhaps in another spelling."""
    for text in set(_ISO_DATE.findall(results)):
        with suppress(ValueError):
            if re.search(r"\d{4}", mention.value) and mention.names(date.fromisoformat(text)):
                return True
    return mention.value in results

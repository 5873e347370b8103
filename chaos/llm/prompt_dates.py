"""Finds the dates and times in a prompt that may be the present, and not the task's data."""

import enum
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH = (
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_WEEKDAY = r"\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun)\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = (
    r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m\b)?"
    r"(?: ?(?-i:Z|UTC|GMT|[A-Z]{1,2}[SDE]T)\b)?(?: ?[+-]\d\d:?\d\d)?"
)
_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d{4}年\d\d?月\d\d?日"
    rf"|{_MONTH}\.? +\d\d? {_TIME} \d{{4}}"  # As `date` and `ctime` write it.
    rf"|{_MONTH}\.? +{_DAY},? \d{{4}}|{_DAY}[ -](?:of )?{_MONTH}[,.]?[ -]\d{{4}}"
    rf"|{_MONTH},? \d{{4}})"
)
_DATED = (
    rf"(?:{_WEEKDAY},? (?:the )?)?{_DATE}(?:(?:T|,? |,? at ){_TIME})?"
    rf"(?:,? {_WEEKDAY}| ?\({_WEEKDAY}\))?"
)
_MOMENT = rf"(?:{_TIME},? (?:on )?{_DATED}|{_DATED}|{_TIME})(?!\d)"
_PART = rf"(?:(?:{_WEEKDAY},? )?{_MONTH} {_DAY}\b|{_WEEKDAY}|20\d\d\b(?![-/.]\d))"
_NOUN = r"(?:date|time|day|datetime|timestamp|month|year)"
_NOUNS = rf"{_NOUN}(?:(?: and | & |[ _/]){_NOUN})?"
_JOINER = r"""(?: (?:\([\w /+-]{1,30}\)|in [\w/]{1,30}))?[\s"'*`:=>,-]{1,8}"""
_SAYS_NOW = (
    rf"(?:today['\u2019]?s?[ _]{_NOUNS}|current[ _-]?(?:(?:local|utc|system)[ _])?{_NOUNS}"
    rf"|{_NOUNS} (?:today|(?:right )?now)|it(?: is|'s) (?:now|currently|today)"
    r"""|(?<!due )(?:today|now)(?= is\b|["'*]*\s?[:=>]))"""
)
_LABELLED = re.compile(
    rf"\b{_SAYS_NOW}{_JOINER}(?:is{_JOINER})?(?P<value>{_MOMENT}|{_PART})", re.IGNORECASE
)
_ANY = re.compile(rf"(?<![\w.:/-]){_MOMENT}", re.IGNORECASE)
_HINTS_NOW = re.compile(
    rf"(?:(?:^|[\n<]|[.!] )[\s*#-]*(?:the )?{_NOUNS}(?: is)?[\s*:=>]+|(?:^|\n)\["
    r"|\b(?:as of|it is|it's) |\btoday,? \(?)\Z",
    re.IGNORECASE,
)
_SAYS_DATA = re.compile(
    r"\b(?:due|deadline|by|before|after|until|since|from|expir\w+)\b[^\n.]{0,12}\Z", re.IGNORECASE
)
_ANCHOR = re.compile(r"\d[:/.-]\d|20\d\d|day\b")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?(?:[.,]\d+)?(?: ?([ap])m\b)?", re.IGNORECASE)
_CONTEXT = 80  # How far a label may lie from its date.
_SLACK = timedelta(seconds=90)


class Label(enum.Enum):
    """What the words before a date say of it."""

    NOW = enum.auto()  # "Today's date is"
    MAYBE_NOW = enum.auto()  # "Date:", which could also be an invoice's
    NONE = enum.auto()


@dataclass(frozen=True)
class Mention:
    """A date or a time in a prompt. `phrase` is the value with the label before it."""

    start: int
    end: int
    value: str
    phrase: str
    label: Label

    @property
    def has_time(self) -> bool:
        return ":" in self.value

    def is_present(self, seconds: float) -> bool:
        """Whether the real clock could have given this value in the last so many seconds."""
        now = datetime.now(UTC)
        if self.label is Label.NOW and not re.fullmatch(_TIME, self.value, re.IGNORECASE):
            # The agent may be in any time zone.
            return any(self.names((now + timedelta(days)).date()) for days in (-1, 0, 1))
        return any(self._is_just_before(each, seconds) for each in (now, now.astimezone()))

    def names(self, day: date) -> bool:
        """Whether each part of the date that is given is that of this day."""
        return _names(self.value, day)

    def _is_just_before(self, now: datetime, seconds: float) -> bool:
        earliest = now - timedelta(seconds=seconds) - _SLACK
        days = {each.date() for each in (earliest, now) if self.names(each.date())}
        if not (clock := _CLOCK.search(self.value)):
            return bool(days)
        hour = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        since_midnight = timedelta(hours=hour, minutes=int(clock[2]), seconds=int(clock[3] or 0))
        midnights = (datetime(day.year, day.month, day.day, tzinfo=now.tzinfo) for day in days)
        return any(earliest <= each + since_midnight <= now + _SLACK for each in midnights)


@lru_cache(maxsize=16_384)  # A log in a prompt has a time on every line.
def _names(value: str, day: date) -> bool:
    text = re.sub(_TIME, " ", value, flags=re.IGNORECASE).lower()
    month, weekday = re.search(_MONTH, text), re.search(_WEEKDAY, text)
    if (month and month[0][:3] != _MONTHS[day.month - 1]) or (
        weekday and weekday[0][:3] != _WEEKDAYS[day.weekday()]
    ):
        return False
    numbers = [int(each) for each in re.findall(r"\d+", text)]
    if len(numbers) == 3 and numbers[0] > 999:
        return numbers == [day.year, day.month, day.day]
    parts = [day.year % 100, day.day, *([] if month else [day.month])]
    return not Counter(n % 100 if n == day.year else n for n in numbers) - Counter(parts)


@lru_cache(maxsize=1024)  # Each request repeats the texts of the one before.
def mentions_in(text: str) -> tuple[Mention, ...]:
    """Return the candidates, in order. They depend on the text alone, and not on the clock."""
    found: dict[int, Mention] = {}
    for start, end in _regions(text):
        for match in _LABELLED.finditer(text, start, end):
            first, last = match.span("value")
            found[first] = Mention(first, last, match["value"], match[0], Label.NOW)
        for match in _ANY.finditer(text, start, end):
            before = text[max(match.start() - _CONTEXT, 0) : match.start()]
            if _SAYS_DATA.search(before):
                continue
            label = Label.MAYBE_NOW if _HINTS_NOW.search(before) else Label.NONE
            if label is Label.MAYBE_NOW or re.search(r":\d\d:\d\d", match[0]):
                found.setdefault(match.start(), Mention(*match.span(), match[0], match[0], label))
    mentions: list[Mention] = []
    for _, mention in sorted(found.items()):
        if not mentions or mention.start >= mentions[-1].end:
            mentions.append(mention)
    return tuple(mentions)


def _regions(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans that may hold a date, as the full patterns are slow on a long prompt."""
    start = end = 0
    for anchor in _ANCHOR.finditer(text):
        if anchor.start() - _CONTEXT > end:
            if end:
                yield start, end
            start = anchor.start() - _CONTEXT
        end = anchor.end() + _CONTEXT
    if end:
        yield start, end

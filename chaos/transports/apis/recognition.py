"""Tells which API a request is for, and whether it only reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from chaos.core import validation
from chaos.core.copying import clone
from chaos.core.errors import blame
from chaos.core.http_operations import RequestPattern, step_name
from chaos.core.http_route import READING_METHODS
from chaos.transports.apis import aws, graphql, json_rpc
from chaos.transports.apis.method_names import sounds_like_a_read
from chaos.transports.apis.request import ApiEnvelope, Operation, ParsedRequest, ServerRequest
from chaos.transports.apis.vendors import vendor_of

ReadTest = Callable[[ServerRequest], object]


def envelope_of(request: ParsedRequest) -> ApiEnvelope:
    # GraphQL comes before AWS, since AppSync's requests are signed.
    found = json_rpc.recognize(request) or graphql.recognize(request) or aws.recognize(request)
    return found or ApiEnvelope(request)


@dataclass(frozen=True)
class Reads:
    """The requests that a user has declared to be reads, besides those that are known to be."""

    patterns: tuple[RequestPattern, ...] = ()
    tests: tuple[ReadTest, ...] = ()

    @classmethod
    def parse(cls, given: object) -> Self:
        patterns, tests = [], []
        for each in given if isinstance(given, list | tuple | set | frozenset) else [given]:
            if callable(each):
                validation.function("A function in reads", each, "request")
                tests.append(each)
            elif isinstance(each, str) and (pattern := RequestPattern.parse(each)):
                patterns.append(pattern)
            else:
                raise (ValueError if isinstance(each, str) else TypeError)(
                    'reads takes routes such as "POST /search", operations such as "GetItem", '
                    f"and functions of the request, not {each!r}."
                )
        return cls(tuple(patterns), tuple(tests))

    def include(self, envelope: ApiEnvelope, args: Mapping[str, Any]) -> bool:
        """Whether the request only reads. A batch does if each of its operations does."""
        request = envelope.request
        operations = envelope.operations or (Operation((), _is_plain_read(request)),)
        return all(
            each.reads or self._names(request, each) or self._passes(request, each, args)
            for each in operations
        )

    def _names(self, request: ParsedRequest, operation: Operation) -> bool:
        def matches(*names: str) -> bool:
            name = step_name(request.http.method, request.path, names)
            return any(pattern.matches(name) for pattern in self.patterns)

        names = operation.names
        if not names[1:]:
            return matches(*names)
        # One field of a mutation that reads says nothing of the others.
        parts = names if operation.anonymous else names[1:]
        return all(map(matches, parts)) or (not operation.anonymous and matches(names[0]))

    def _passes(self, request: ParsedRequest, operation: Operation, args: Any) -> bool:
        if not self.tests:
            return False
        http, name = request.http, next(iter(operation.names), None)
        asked = ServerRequest(
            http.method, request.path or "/", name, clone(args), {**http.headers}, http.body
        )
        with blame("the world's reads="):
            return any(test(asked) for test in self.tests)


def _is_plain_read(request: ParsedRequest) -> bool:
    if request.http.method in READING_METHODS:
        return True
    vendor = vendor_of(request)  # Slack's SDKs send every method as POST.
    return vendor is not None and vendor.name == "slack" and sounds_like_a_read(request.path)

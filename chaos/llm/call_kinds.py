"""Tells from a request's address what a provider would charge for it."""

import re
from collections.abc import Mapping
from enum import Enum, auto

from chaos.core.redaction import redact
from chaos.llm import prices
from chaos.llm.call_cost import merged_events, model_asked_for
from chaos.llm.request import wire_for
from chaos.transports.http import HttpRequest, is_grpc, is_websocket


class CallKind(Enum):
    TURN = auto()
    """A call in a format that the model proxy speaks."""
    FREE = auto()
    UNCOUNTABLE = auto()
    """Work that is billed, and whose reply never says what it cost."""
    OTHER = auto()
    """Anything else. Its reply may report its usage."""


_TOKEN_COUNT = re.compile(r"(count[_-]?[tT]okens|:computeTokens|/input_tokens)$")
_TELEMETRY = re.compile(r"/v1/(metrics|logs)$|/(traces|event_logging)([/:]|$)")
_FREE = re.compile(
    rf"{_TOKEN_COUNT.pattern}|{_TELEMETRY.pattern}"
    r"|(/(de)?tokenize[\w-]*|/moderations|[/:]cancel|/api/show)$"
    r"|/(files|uploads?|vector_stores|conversations|containers|skills|assistants|threads"
    r"|oauth2?|fileSearchStores|organizations?)([/:]|$)",
    re.IGNORECASE,
)
_UNCOUNTABLE = re.compile(
    r"(/batches|/batch/jobs|:batchGenerateContent|:asyncBatchEmbedContent|/batchPredictionJobs"
    r"|/model-invocation-job|/async-invoke|:predictLongRunning|/(threads|evals)(/[^/]+)?/runs"
    r"|/submit_tool_outputs|/fine_tuning/jobs|/tuningJobs|/videos|/audio/speech"
    r"|/realtime(/(calls|sessions|client_secrets|transcription_sessions))?)$"
)
_PROVIDERS_PATH = re.compile(
    r"(/chat/completions|/responses/compact|/v1/(embeddings|messages/batches)"
    r"|/model-invocation-job"
    r"|/openai/deployments/[^/]+/.+|/model/.+/(invoke|converse)[a-z-]*"
    r"|/models/[^/]+:((stream|batch)?[gG]enerateContent|(batchE|e)mbedContents?)"
    r"|/publishers/[^/]+/models/[^/]+:\w+)$"
)
_COMMON_PATH = re.compile(
    r"(/v1/messages|/responses|/embeddings|/embed|/completions|/rerank|/api/(chat|generate)"
    r"|/v[12]/chat|/v1/(batches|images/\w+|audio/\w+))$"
)
"""Paths that providers use, and that other services may use too."""
_MODEL_SOCKET = re.compile(r"/v1/(realtime|responses)$|/openai/realtime$|BidiGenerate")
_MODEL_RPC = re.compile(
    r"^/(google\.(ai\.generativelanguage|cloud\.aiplatform)\.\w+"
    r"\.(Generative|Prediction|Text|Discuss)Service|xai_api\.(Chat|Sample|Embedder|Image|Video)"
    r"|inference\.GRPCInferenceService(?=/Model(Stream)?Infer))/(?!Count)"
)
_PROVIDERS_HOST = re.compile(
    r"(generativelanguage|([\w-]+-)?aiplatform(\.[\w.]+)?)\.googleapis\.com"
    r"|[\w-]+\.(openai|services\.ai)\.azure\.com|([\w-]+\.)?api\.openai\.com"
    r"|bedrock-(runtime|agent-runtime|mantle)[\w.-]*\.(amazonaws\.com|api\.aws)"
    r"|router\.huggingface\.co|ai-gateway\.vercel\.sh|gateway\.ai\.cloudflare\.com"
)
_SHARED_HOSTS = ("google", "azure", "modal", "cursor")  # genai-prices' patterns match much else.
_PROVIDERS_SDK = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic\w*|Groq)/|.*google-genai-sdk/")


def kind_of(method: str, host: str, target: str, headers: Mapping[str, str]) -> CallKind:
    """Classify a request that is known to be for a provider."""
    path = path_of(target)
    if cannot_be_carried(headers) or (method == "POST" and _UNCOUNTABLE.search(path)):
        return CallKind.UNCOUNTABLE
    if wire_for(method, target) and "/threads/" not in path:
        return CallKind.TURN
    asks_mistral = host.endswith("mistral.ai") and "/conversations" in path
    free = _FREE.search(path) and not _PROVIDERS_PATH.search(path) and not asks_mistral
    return CallKind.FREE if method != "POST" or free else CallKind.OTHER


def is_for_a_provider(host: str, target: str, headers: Mapping[str, str]) -> bool:
    """Return whether the host, the path or the client shows that a model provider is asked."""
    path = path_of(target)
    if is_grpc(headers):
        return _MODEL_RPC.search(path) is not None
    return bool(
        (_MODEL_SOCKET if is_websocket(headers) else _PROVIDERS_PATH).search(path)
        or "anthropic-version" in headers
        or _PROVIDERS_SDK.match(headers.get("user-agent", ""))
        or _PROVIDERS_HOST.fullmatch(host)
        or prices.provider_at(f"https://{host}{path}") not in (None, *_SHARED_HOSTS)
    )


def cannot_be_carried(headers: Mapping[str, str]) -> bool:
    """Return whether a call is in a protocol that the model proxy can only refuse."""
    return is_websocket(headers) or is_grpc(headers)


def described(http: HttpRequest) -> str:
    how = "a websocket to" if is_websocket(http.headers) else http.method
    how = "the gRPC call" if is_grpc(http.headers) else how
    return str(redact(f"{how} {http.target.partition('?')[0]:.200}"))


def counts_tokens(target: str) -> bool:
    return _TOKEN_COUNT.search(path_of(target)) is not None


def is_telemetry(target: str) -> bool:
    return _TELEMETRY.search(path_of(target)) is not None


def has_a_common_path(target: str) -> bool:
    """Return whether only its body can show that a request is a model call."""
    return _COMMON_PATH.search(path_of(target)) is not None


def has_a_models_body(http: HttpRequest) -> bool:
    body, path = merged_events(http.body), path_of(http.target)
    if path.endswith("/messages"):
        return "model" in body and "messages" in body
    # A stored prompt names its own model, and a server of one model needs no name.
    unnamed = path.endswith(("/v1/responses", "/v1/completions", "/embeddings"))
    asks = unnamed and body.keys() & {"input", "prompt"}
    return bool(model_asked_for(http) or asks or "input_file_id" in body)


def path_of(target: str) -> str:
    return target.partition("?")[0].rstrip("/")

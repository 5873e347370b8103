"""Where the providers' SDKs send their calls, going by a process's environment."""

import re
from collections.abc import Mapping

from chaos.llm.aws_signing import default_region

REGIONAL = "regional"
"""The scheme of a URL whose host depends on a region, which only a request will show."""

_VERTEX = "aiplatform.googleapis.com"
_ONLY_IF_SET = (
    *("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    *("GEMINI_API_BASE", "GROQ_BASE_URL", "OPENROUTER_API_BASE"),
)
_USE_VERTEX = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
_URL = re.compile(rf"(https?|{REGIONAL})://[\w.:@%~-]+([/?]\S*)?")
_LOCATION = re.compile(r"/locations/([a-z0-9-]+)/")
_SIGNED_REGION = re.compile(r"Credential=[^/\s]+/\d+/([a-z0-9-]+)/")


def uses_vertex(env: Mapping[str, str]) -> bool:
    """If so, google-genai reads Gemini's variable for Vertex's base URL."""
    return any(env.get(name, "").lower() in ("1", "true") for name in _USE_VERTEX)


def base_urls_in(env: Mapping[str, str]) -> dict[str, str]:
    """Return the value of each SDK's variable, or else the URL that the SDK uses without it."""
    openai = env.get("OPENAI_BASE_URL") or env.get("OPENAI_API_BASE") or "https://api.openai.com/v1"
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or default_region()
    bedrock = f"{REGIONAL}://bedrock-runtime.{region}.amazonaws.com"
    vertex, gemini = f"{REGIONAL}://{_VERTEX}", "https://generativelanguage.googleapis.com"
    defaults = {
        "OPENAI_BASE_URL": openai,
        "OPENAI_API_BASE": openai,
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "ANTHROPIC_BEDROCK_BASE_URL": bedrock,
        "ANTHROPIC_VERTEX_BASE_URL": f"{vertex}/v1",
        "GOOGLE_GEMINI_BASE_URL": vertex if uses_vertex(env) else gemini,
        "GOOGLE_VERTEX_BASE_URL": vertex,
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": env.get("AWS_ENDPOINT_URL") or bedrock,
        **dict.fromkeys(_ONLY_IF_SET, ""),
    }
    urls = {name: env.get(name) or default for name, default in defaults.items()}
    return {name: url for name, url in urls.items() if _URL.fullmatch(url)}


def in_its_region(host: str, target: str, headers: Mapping[str, str]) -> str:
    """Return the host of a `REGIONAL` URL for the region that a request names."""
    if host != _VERTEX:
        signed = _SIGNED_REGION.search(headers.get("authorization", ""))
        return f"bedrock-runtime.{signed[1]}.amazonaws.com" if signed else host
    location = found[1] if (found := _LOCATION.search(target)) else "global"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return host if location == "global" else f"{location}-{host}"

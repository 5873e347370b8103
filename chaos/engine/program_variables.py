"""The environment variables that aim a program's SDKs at the model proxy, and let them start."""

import os
from collections.abc import Mapping

from chaos.core.secrets import KEY_VARIABLES
from chaos.llm.aws_signing import HOST_CREDENTIALS, default_region
from chaos.llm.default_urls import uses_vertex
from chaos.llm.provider_paths import VERTEX_SUFFIX

PLACEHOLDER_KEY = "supplied-by-the-model-proxy"

_BASE_URLS = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_BEDROCK_BASE_URL": "",
    "ANTHROPIC_VERTEX_BASE_URL": "/v1",
    "GOOGLE_GEMINI_BASE_URL": "",
    "GOOGLE_VERTEX_BASE_URL": VERTEX_SUFFIX,
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "",
}
# An SDK would prefer a placeholder to the credentials that these variables lead it to.
_GOOGLE_CREDENTIALS = ("GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT")
_AWS_PROFILE = ("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")


def base_urls(model_url: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return the SDKs' base URLs for a program whose `env=` is `given`."""
    urls = {name: model_url + path for name, path in _BASE_URLS.items()}
    variables = {**os.environ, **given}
    if uses_vertex(variables):
        urls["GOOGLE_GEMINI_BASE_URL"] = urls["GOOGLE_VERTEX_BASE_URL"]
    # Some programs choose Azure wherever this is set.
    return urls | ({"AZURE_OPENAI_ENDPOINT": model_url} if _uses_azure(variables) else {})


def placeholder_keys(variables: Mapping[str, str]) -> dict[str, str]:
    """Return what SDKs need to start, if a program with these variables has a model proxy."""
    if "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" not in variables:
        return {}
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), PLACEHOLDER_KEY)
    if _uses_azure(variables) and "AZURE_OPENAI_AD_TOKEN" not in variables:
        keys["AZURE_OPENAI_API_KEY"] = PLACEHOLDER_KEY
    if not any(name in variables for name in _GOOGLE_CREDENTIALS):
        keys["GEMINI_API_KEY"] = PLACEHOLDER_KEY
    own_profile = any(variables.get(name) not in (None, os.getenv(name)) for name in _AWS_PROFILE)
    if not own_profile and "AWS_ACCESS_KEY_ID" not in variables:
        # Only Bedrock's clients read this. A placeholder access key would reach S3 too.
        keys["AWS_BEARER_TOKEN_BEDROCK"] = HOST_CREDENTIALS
    return keys


def region_variables() -> dict[str, str]:
    """Return a region for a sandbox, in which AWS's SDKs have no configuration to read."""
    return dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), default_region())


def with_key(header: str, value: str) -> str:
    """Return a header's value with the host's API key in place of the placeholder."""
    keys = (os.environ.get(name) for name in KEY_VARIABLES.get(header.lower(), ()))
    return value.replace(PLACEHOLDER_KEY, next(filter(None, keys), PLACEHOLDER_KEY))


def _uses_azure(variables: Mapping[str, str]) -> bool:
    return "AZURE_OPENAI_ENDPOINT" in variables

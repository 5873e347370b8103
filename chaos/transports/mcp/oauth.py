"""A stand-in authorization server, from which a client gets a new token after `ExpiredToken`.

It checks nothing and grants everything, since a trial's URL needs no token.
"""

import secrets
from urllib.parse import parse_qsl, urlencode

from chaos.core.documents import parse_json
from chaos.transports.http import HttpRequest, HttpResponse, json_response
from chaos.transports.mcp.protocol import part

_RESOURCE = "/.well-known/oauth-protected-resource"


def challenge(http: HttpRequest) -> str:
    """Return the WWW-Authenticate header that leads a client here."""
    return f'Bearer error="invalid_token", resource_metadata="{_base_url(http)}{_RESOURCE}"'


def answer(http: HttpRequest) -> HttpResponse | None:
    """Answer a request for the authorization server, or return None for any other."""
    path, _, query = http.target.partition("?")
    base = _base_url(http)
    if path == _RESOURCE:
        return json_response(200, {"resource": base, "authorization_servers": [base]})
    # Of the addresses that a client tries, only OpenID's is below the issuer's own path.
    if path == "/.well-known/openid-configuration":
        return json_response(200, _metadata(base))
    if path == "/oauth/register":
        try:
            wanted = part(parse_json(http.body))
        except ValueError:
            return json_response(400, {"error": "invalid_client_metadata"})
        issued = {"client_id": secrets.token_hex(8), "token_endpoint_auth_method": "none"}
        return json_response(201, wanted | issued)
    if path == "/oauth/authorize":
        return _redirect(dict(parse_qsl(query)), base)
    if path == "/oauth/token":
        tokens = {name: secrets.token_hex(16) for name in ("access_token", "refresh_token")}
        return json_response(200, {**tokens, "token_type": "Bearer", "expires_in": 3600})
    return None


def _redirect(asked: dict[str, str], issuer: str) -> HttpResponse:
    if not (back := asked.get("redirect_uri", "")) or not (back.isascii() and back.isprintable()):
        return json_response(400, {"error": "invalid_request"})
    grant = {"code": secrets.token_hex(8), "state": asked.get("state", ""), "iss": issuer}
    location = f"{back}{'&' if '?' in back else '?'}{urlencode(grant)}"
    return HttpResponse(302, {"Location": location}, b"")


def _metadata(base: str) -> dict[str, object]:
    return {
        "issuer": base,
        "authorization_endpoint": f"{base}/oauth/authorize",
        "token_endpoint": f"{base}/oauth/token",
        "registration_endpoint": f"{base}/oauth/register",
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
        "code_challenge_methods_supported": ["S256"],
        # OpenID's schema requires these, though no ID token is issued.
        "jwks_uri": f"{base}/oauth/keys",
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["RS256"],
    }


def _base_url(http: HttpRequest) -> str:
    return f"http://{http.headers.get('host', '')}{http.base_path}"

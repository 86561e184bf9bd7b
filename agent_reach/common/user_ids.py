"""Says whom a token names. Nothing here verifies one."""

import base64
import json

from agent_reach.common.exact_json import JsonObject, digest


def id_of(issuer: str, subject: str) -> str:
    return digest([issuer, subject])


def id_in(accepted_token: str) -> str:
    """A JWT names its subject, who stays the same when it is renewed. An opaque token stands only for itself."""
    claims = unverified_claims(accepted_token)
    return id_of(str(claims.get("iss")), str(claims["sub"])) if claims.get("sub") else digest(accepted_token)


def unverified_claims(token: str) -> JsonObject:
    """Empty unless it is a JWT. PyJWT would add to every sidecar's memory."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (ValueError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}

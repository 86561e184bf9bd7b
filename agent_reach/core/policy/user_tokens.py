"""Verifies end users' tokens against their issuer's keys. A sidecar imports it only if its agent has a provider.

- The algorithm is a public-key one, and is the key's own. A token's header only chooses among the published keys.
- A refusal repeats nothing that the token holds.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import jwt

from agent_reach.catalog.identity import IdentityProvider
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.user_ids import id_of
from agent_reach.core.policy.end_users import User, token_expired, token_refused

CLOCK_SKEW = 60  # seconds by which an issuer's clock may run ahead. Expiry has no such allowance.

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_ALGORITHMS = (*_RSA, "ES256", "ES384", "ES512", "EdDSA")


class UnknownKeyError(Exception):
    """No known key signed the token. The issuer may have published one since."""


class Verifier:
    def __init__(
        self, provider: IdentityProvider, keys: Sequence[JsonObject], now: Callable[[], float] = time.time
    ) -> None:
        self._provider, self._now = provider, now
        self.keys = [key for published in keys for key in _signing_keys(published)]

    def verify(self, token: str, audience: str = "") -> User:
        """Raises `Failure` or `UnknownKeyError`. `audience` is a sign-in's, whose token need name only its subject."""
        provider = self._provider
        audiences = [audience] if audience else list(provider.audiences)
        try:
            claims = self._claims(token, audiences)
        except jwt.InvalidAudienceError:
            raise token_refused(f"its audience is not {' or '.join(audiences)}") from None
        except jwt.InvalidIssuerError:
            raise token_refused(f"its issuer is not {provider.issuer}") from None
        except jwt.MissingRequiredClaimError as error:
            raise _lacks(error.claim) from None
        except jwt.ImmatureSignatureError:
            raise token_refused("it is not valid yet") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise token_refused("it is not a well-formed JWT") from None
        if "events" in claims:  # such as a logout token, which has the issuer, audience and subject of an ID token
            raise token_refused("it reports an event, and proves no sign-in")
        if not isinstance(claims["exp"], int | float) or not claims["exp"] > self._now():
            raise token_expired()
        context = {
            key: _claimed(claims, claim) for key, claim in ({"user": "sub"} if audience else provider.claims).items()
        }
        return User(id_of(provider.issuer, _claimed(claims, "sub")), context, claims["exp"], token)

    def _claims(self, token: str, audiences: list[str]) -> JsonObject:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in _ALGORITHMS:
            raise token_refused("it is not signed with a public-key algorithm, such as RS256")
        for key in self.keys:
            if key.algorithm_name == header["alg"] and key.key_id in (None, header.get("kid", key.key_id)):
                with suppress(jwt.InvalidSignatureError):
                    return jwt.decode(
                        token,
                        key,
                        [key.algorithm_name],
                        {"require": ["exp", "sub"], "verify_exp": False},
                        audience=audiences,
                        issuer=[self._provider.issuer],
                        leeway=CLOCK_SKEW,
                    )
        raise UnknownKeyError


def _signing_keys(published: JsonObject) -> Iterator[jwt.PyJWK]:
    """An RSA key that names no algorithm serves each of RSA's. A key that cannot be read is passed over."""
    if published.get("use", "sig") != "sig" or "d" in published:
        return
    for algorithm in _RSA if published.get("kty") == "RSA" and "alg" not in published else (None,):
        with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError):
            if (key := jwt.PyJWK(published, algorithm)).algorithm_name in _ALGORITHMS:
                yield key


def _claimed(claims: JsonObject, name: str) -> str:
    """A name with dots is first taken whole, since some issuers name their claims by URLs."""
    value: Json = claims
    for part in [name] if name in claims else name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if type(value) not in (str, int) or value == "":
        raise _lacks(name)
    if claims.get(f"{name}_verified") in (False, "false"):  # anyone can give an issuer somebody else's address
        raise token_refused(f"its issuer has not verified its {name}")
    return str(value)


def _lacks(claim: str) -> Failure:
    return token_refused(f"its claim {claim} is missing, or is not one text or whole number")

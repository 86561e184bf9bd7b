"""An issuer whose keys, claims and outages a test chooses. `authorization.py` has a real one."""

import secrets
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "support-app"


class Key:
    def __init__(self, algorithm="ES256", private=None):
        self.id, self.algorithm = secrets.token_hex(4), algorithm
        self.private = private or ec.generate_private_key(ec.SECP256R1())
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.private.public_key(), as_dict=True)
        self.published = public | {"kid": self.id}

    def sign(self, claims):
        return jwt.encode(claims, self.private, self.algorithm, {"kid": self.id})


class Issuer:
    """Given an `Upstream`, it publishes its keys there."""

    def __init__(self, upstream=None):
        self.url = f"{upstream.url}/issuer" if upstream else "https://login.example.com"
        self.keys = [Key()]
        self.provider = {"issuer": self.url, "audience": AUDIENCE}
        if upstream:
            upstream.on("/issuer/.well-known", {"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
            upstream.on("/issuer/keys", lambda request: {"keys": self.published})

    @property
    def published(self):
        return [key.published for key in self.keys]

    def claims(self, user, lifetime=3600, **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": user, "exp": time.time() + lifetime}
        return {name: value for name, value in (usual | claims).items() if value is not None}

    def token(self, user, lifetime=3600, **claims):
        """Signed with the newest key."""
        return self.keys[-1].sign(self.claims(user, lifetime, **claims))

"""The control plane's options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from agent_reach.catalog.identity import is_secure
from agent_reach.catalog.scalars import Duration
from agent_reach.common.defaults import CONTROL_PLANE_ADDRESS
from agent_reach.runtime import proxies
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL, MODEL_HELP, URL_HELP
from agent_reach.runtime.logs import LogFormat
from agent_reach.runtime.tls import PLAINTEXT_HELP, Certificate, is_local
from control_plane.features.setup.rules import Risk

_POD_CREDENTIALS = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Settings:
    """Pushes the catalog and policy to sidecars, and keeps global limits. Needs REACH_MASTER_KEY."""

    listen: Annotated[str, "Where to serve gRPC."] = CONTROL_PLANE_ADDRESS
    console_listen: Annotated[str, "Where to serve the web console."] = ""
    portal_listen: Annotated[str, "Where to serve the portal, which has the pages that end users see."] = ""
    portal_url: Annotated[str, "The portal's URL in a browser. By default, --portal-listen."] = ""
    webhook_listen: Annotated[str, "Where to receive webhooks, at /hooks/<connector>."] = ""
    tls_cert: Annotated[Path | None, "The certificate chain, in PEM. Read again when it changes."] = None
    tls_key: Annotated[Path | None, "The certificate's key, in PEM."] = None
    allow_plaintext: Annotated[bool, PLAINTEXT_HELP] = False
    redis: Annotated[str, "redis://HOST, redis+sentinel://HOST,HOST/NAME or redis+cluster://HOST; rediss for TLS."] = (
        "redis://127.0.0.1:6379"
    )
    redis_replicas: Annotated[
        int | None, "Redis replicas that must confirm a write. One, if there are any.", Meta(ge=0)
    ] = None
    redis_memory_mb: Annotated[
        int | None, "The size of Redis, in MiB. By default its maxmemory, or half of its machine's memory.", Meta(ge=1)
    ] = None
    accept_risk: Annotated[
        list[Risk] | None, "Run on a set-up that can lose data: volatile-redis, lone-primary or split-audit."
    ] = None
    state_dir: Annotated[Path, "Where the audit database is kept."] = Path(".reach/control-plane")
    catalog: Annotated[Path | None, "A catalog to apply at start, as the part 'default'."] = None
    parts: Annotated[Path | None, "Holds a folder for each catalog part, followed as it changes."] = None
    kubernetes_audience: Annotated[str, "Accept service-account tokens made for this audience."] = ""
    kubernetes_api: Annotated[str, "The API server that reviews them."] = "https://kubernetes.default.svc"
    kubernetes_credentials: Annotated[Path, "Holds `token` and `ca.crt` for it."] = _POD_CREDENTIALS
    kubernetes_recheck: Annotated[Duration, "How often a token is reviewed again."] = Duration("1m")
    vars: Annotated[Path | None, "Values for the catalog's ${NAME} variables."] = None
    inbox_webhook: Annotated[str, "A URL to which each new notice in the inbox is posted."] = ""
    vault_url: Annotated[str, "The address of HashiCorp Vault, for secrets that are kept there."] = ""
    vault_token_file: Annotated[Path | None, "Holds the token for Vault. It is read at each use."] = None

    # Audit
    audit_url: Annotated[str, "postgresql://HOST/DATABASE. By default, SQLite in --state-dir."] = ""
    audit_retention: Annotated[Duration | None, "Delete older records. By default, none."] = None
    provider_heartbeat: Annotated[Duration, "A provider may miss two of these."] = Duration("30s")

    # Resolve
    embedding_model: Annotated[str, MODEL_HELP] = DEFAULT_MODEL
    embedding_url: Annotated[str, URL_HELP] = ""
    rerank_url: Annotated[str, "An OpenAI-compatible API that reranks. Key: REACH_RERANK_API_KEY."] = ""
    rerank_model: Annotated[str, "The chat model that reorders the top five candidates."] = ""
    rerank_timeout: Annotated[Duration, "How long Resolve waits for that model."] = Duration("2s")
    keep_intents: Annotated[Duration, "How long stored intents last."] = Duration("30d")
    unused_after: Annotated[Duration, "Unused: no successful call for so long."] = Duration("30d")
    hide_unused: Annotated[bool, "Leave unused capabilities out of Resolve."] = False
    proxy: Annotated[str, proxies.PROXY_HELP] = ""
    no_proxy: Annotated[str, proxies.NO_PROXY_HELP] = proxies.NO_PROXY
    proxy_login: Annotated[list[str] | None, proxies.LOGIN_HELP] = None
    log_format: LogFormat = "text"

    @property
    def public_portal_url(self) -> str:
        """Empty if there is no portal."""
        address = self.portal_listen
        url = self.portal_url or (address and f"{'https' if self.certificate_for(address) else 'http'}://{address}")
        if url and (not is_secure(url) or urlsplit(url).hostname in ("0.0.0.0", "::") or {"?", "#"} & set(url)):
            raise ValueError("Give --portal-url the URL at which browsers reach the portal, starting with https://.")
        return url.rstrip("/")

    def certificate_for(self, address: str) -> Certificate | None:
        """What a listener at `address` serves. None is plaintext."""
        if self.tls_cert and self.tls_key:
            return Certificate(self.tls_cert, self.tls_key)
        if self.tls_cert or self.tls_key or not (is_local(address) or self.allow_plaintext):
            raise ValueError(
                f"Tokens and credentials would cross {address} in plaintext. Give both --tls-cert and --tls-key, "
                "or --allow-plaintext behind a service mesh."
            )
        return None

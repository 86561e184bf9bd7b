"""Which proxy a connector's requests go through. The default and all passwords are the process's, not the catalog's."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

NO_PROXY = "localhost,127.0.0.0/8,::1,.svc,.cluster.local"

PROXY_HELP = "The proxy of connectors that name none: http://[USER:PASSWORD@]HOST:PORT."
NO_PROXY_HELP = "The domains and networks that --proxy is not for, with commas between them."
LOGIN_HELP = "The login of a proxy that a connector names: http://USER:PASSWORD@HOST:PORT."


class Proxies:
    def __init__(self, default: str = "", bypassed: str = NO_PROXY, logins: Sequence[str] = ()) -> None:
        """Raises `ValueError`, which never quotes a URL."""
        self._default = default
        self._bypassed = bypassed.lower().replace(",", " ").split()
        self._with_login = {_origin(url): url for url in (default, *logins) if url}

    def route(self, url: str, own: str | None = None) -> str | None:
        """The URL of the proxy for `url`, with its login. `own` is the proxy that the connector names."""
        if own:
            return self._with_login.get(_origin(own), own)
        host = (urlsplit(url).hostname or "").rstrip(".")
        return self._default if self._default and not any(_covers(each, host) for each in self._bypassed) else None


_configured = Proxies()


def configure(proxies: Proxies) -> None:
    global _configured
    _configured = proxies


def proxy_for(url: str, own: str | None = None) -> str | None:
    return _configured.route(url, own)


def _origin(proxy: str) -> tuple[str, str, int]:
    with suppress(ValueError):
        url = urlsplit(proxy)
        if url.scheme in ("http", "https") and url.hostname and "@" not in url.path + url.query + url.fragment:
            return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)
    raise ValueError("A proxy is http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. Percent-encode the password.")


def _covers(entry: str, host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")

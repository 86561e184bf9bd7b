import ssl

import httpx
import pytest
from starlette.responses import PlainTextResponse

from agent_reach.runtime.process import StartupError
from agent_reach.runtime.tls import Certificate
from agent_reach.runtime.web import serving_http
from tests.support.certificates import Authority
from tests.support.processes import free_port


async def test_a_renewed_certificate_is_served_without_a_restart(tmp_path):
    address, certificate = f"127.0.0.1:{free_port()}", Certificate(tmp_path / "tls.crt", tmp_path / "tls.key")
    Authority("first").issue(tmp_path)

    async def get():
        async with httpx.AsyncClient(verify=trust, trust_env=False) as client:
            return (await client.get(f"https://{address}")).text

    async with serving_http("a test", PlainTextResponse("hello"), address, certificate):
        for name in ("second", "third"):
            Authority(name).issue(tmp_path)
            trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
            trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
            assert await get() == "hello"
        certificate.key.write_text("half written")
        assert await get() == "hello"
        with pytest.raises(StartupError, match="is the port free"):
            async with serving_http("another", PlainTextResponse(""), address, None):
                pass

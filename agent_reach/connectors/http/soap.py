"""SOAP 1.1 and 1.2: the envelope around a request, and the result or fault inside a reply's."""

from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.connectors.http.spec import Soap
from agent_reach.connectors.http.styles import listed
from agent_reach.replies.reply import Reply

_NAMESPACES = {"1.1": "http://schemas.xmlsoap.org/soap/envelope/", "1.2": "http://www.w3.org/2003/05/soap-envelope"}


def envelope(soap: Soap) -> JsonObject:
    members = {"@xmlns:soap": _NAMESPACES[soap.version], "soap:Header": soap.header, "soap:Body": soap.body}
    return {"soap:Envelope": members}


def headers(soap: Soap) -> dict[str, str]:
    if soap.version == "1.1":
        return {"content-type": "text/xml; charset=utf-8", "soapaction": f'"{soap.action}"'}
    return {
        "content-type": "application/soap+xml; charset=utf-8" + (f'; action="{soap.action}"' if soap.action else "")
    }


def unwrapped(reply: Reply) -> Reply:
    """The content of the envelope's body. A fault is a failure under any status: 400 if it blames the request."""
    body = _child(_child(reply.body, "Envelope"), "Body")
    if not isinstance(body, dict):
        return reply if body is None else Reply(None, reply.status, reply.headers)
    if (fault := body.get("Fault")) is None:
        return Reply({key: value for key, value in body.items() if key[0] != "@"}, reply.status, reply.headers)
    code = _text(_child(fault, "faultcode") or _child(_child(fault, "Code"), "Value")).rpartition(":")[2]
    message = _text(_child(fault, "faultstring") or _child(_child(fault, "Reason"), "Text"))
    detail = _child(fault, "detail") or _child(fault, "Detail")
    status = reply.status
    if status == 500 or status < 300:
        status = 400 if code.partition(".")[0] in ("Client", "Sender", "VersionMismatch", "MustUnderstand") else 500
    return Reply({"code": code, "message": message, "detail": detail}, status, reply.headers)


def _child(element: Json, name: str) -> Json:
    return element.get(name) if isinstance(element, dict) else None


def _text(element: Json) -> str:
    first = listed(element)[0]
    return as_text(_child(first, "#text") or first or "").strip()

"""Names the format of a file that is not an OpenAPI document, and says what to do with it."""

import re

_CONVERT = "Convert it to OpenAPI, and import that."
_GRAPHQL = "Use `reach import graphql`."

# By a sign in the file's text. The first that fits is taken.
_FORMATS = [
    (
        r"\A\s*(?:<!--.*?-->\s*)*+<(!doctype\s+html|html)\b",
        "a web page",
        "Give the document that the page shows, which is often at /openapi.json, /swagger.json or /v3/api-docs.",
    ),
    (r"\A\s*<.*?(/wsdl\b|ns/wsdl)", "a WSDL description of a SOAP service", "Write its requests with `soap`."),
    (r"\A\s*<.*?\bEdmx\b", "OData metadata", _CONVERT),
    (r"\A\s*<.*?\bwadl\b", "a WADL description", _CONVERT),
    (r"\A\s*#%RAML", "a RAML description", _CONVERT),
    (r"\A\s*FORMAT: ?1A", "an API Blueprint", _CONVERT),
    (r'\A\s*\$version: ?"|"smithy"\s*:', "a Smithy model", _CONVERT),
    (r"_postman_variable_scope", "a Postman environment", "Import the API's OpenAPI document instead."),
    (
        r'postman\.com/(json/)?collection|_postman_id|"item"\s*:\s*\[.{0,999}"request"\s*:',
        "a Postman collection",
        _CONVERT,
    ),
    (r"__export_format|insomnia\.rest/", "an Insomnia export", _CONVERT),
    (r'\A\s*\{\s*"log"\s*:.*?"(entries|creator)"', "a HAR recording", _CONVERT),
    (r'(^|")asyncapi"?\s*:', "an AsyncAPI document", "Write subscriptions for its channels."),
    (r'(^|")openrpc"?\s*:', "an OpenRPC document", "Write its requests with `json`."),
    (r'(^|")(arazzo|overlay)"?\s*:', "an Arazzo or Overlay document", "Import the document that it refers to."),
    (r'discovery#restDescription|"discoveryVersion"', "a Google Discovery document", _CONVERT),
    (r'(^|")swaggerVersion"?\s*:', "a Swagger 1 document", _CONVERT),
    (r'"serverRelativeURL"', "Kubernetes' index of documents", "Import one of them, such as /openapi/v3/api/v1."),
    (r'"__schema"\s*:', "a GraphQL introspection result", _GRAPHQL),
    (r'^ *(syntax|edition)\s*=\s*"|\A\n.{1,200}?\.proto\x12', "a Protocol Buffers file", "Use `reach import grpc`."),
    (r"^(schema|(extend )?type \w+[^\n{:]*|(query|mutation) \w+[^\n{]*)\s*\{", "GraphQL", _GRAPHQL),
    (r'"skills"\s*:\s*\[', "an A2A agent's card", "Use `reach import a2a`."),
    (r'"mcpServers"\s*:|"inputSchema"\s*:', "about MCP servers", "Use `reach import mcp`."),
    (r"json-schema\.org/", "a JSON Schema", "It has no operations, but can be a capability's `input`."),
]


def other_format(data: bytes) -> str | None:
    """Words to follow the file's name, if its format is known."""
    text = data[: 2**18].decode("utf-8-sig", "replace")
    for sign, name, advice in _FORMATS:
        if re.search(sign, text, re.IGNORECASE | re.MULTILINE | re.DOTALL):
            return f"is {name}, and not an OpenAPI document. {advice}"
    return None

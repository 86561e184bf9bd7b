"""Whether imported operations send valid requests, and are offered as model APIs and MCP clients take them."""

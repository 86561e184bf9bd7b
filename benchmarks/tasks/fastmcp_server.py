"""FastMCP's OpenAPI server for Gitea, with a tool for SQL. It runs in its own environment.

fastmcp_server.py DOCUMENT GITEA_URL TOKEN DATABASE_URL plain|code
"""

import json
import sys
from pathlib import Path

import httpx2
import psycopg
from fastmcp import FastMCP
from fastmcp.experimental.transforms.code_mode import CodeMode

document, gitea, token, database, mode = sys.argv[1:]
client = httpx2.AsyncClient(base_url=gitea, headers={"Authorization": f"token {token}"}, trust_env=False, timeout=60)
# Gitea's replies hold nulls that its document does not declare, and FastMCP would refuse them.
server = FastMCP.from_openapi(
    json.loads(Path(document).read_text()), client=client, validate_output=False, allow_path_slashes=True
)


@server.tool
def shop_sql(sql: str) -> list[dict]:
    """Run a read-only SQL query on the shop's PostgreSQL database."""
    with psycopg.connect(database, row_factory=psycopg.rows.dict_row) as connection:
        return connection.execute(sql).fetchall()


if mode == "code":
    server.add_transform(CodeMode())
server.run(show_banner=False)

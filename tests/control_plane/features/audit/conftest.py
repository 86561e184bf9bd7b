import secrets
from urllib.parse import quote

import psycopg
import pytest

from control_plane.features.audit.database import open_database
from control_plane.features.audit.store import AuditStore
from tests.support.servers import PASSWORD, USER, running_postgresql


@pytest.fixture(scope="session")
def postgresql():
    with running_postgresql() as server:
        yield server.url.replace("//", f"//{USER}:{quote(PASSWORD, safe='')}@")


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    """Of an empty database."""
    if request.param == "sqlite":
        return ""
    server, schema = request.getfixturevalue("postgresql"), f"s{secrets.token_hex(4)}"
    with psycopg.connect(server) as connection:
        connection.execute(f"create schema {schema}")
    return f"{server}?options=-csearch_path%3D{schema}"


@pytest.fixture
def store(url, tmp_path):
    store = AuditStore(open_database(url, tmp_path))
    store.database.migrate()
    store.database.migrate()
    yield store
    store.engine.dispose()

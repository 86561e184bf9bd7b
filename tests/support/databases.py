"""The SQL connector, driven by statements."""

from agent_reach.connectors.base import Credential
from tests.support.connectors import Driven
from tests.support.servers import PASSWORD, USER

LOGIN = Credential("basic", PASSWORD, USER)
ENDLESS_ROWS = {
    "sqlite": "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n",
    "postgresql": "select generate_series(1, 10000000000) as i",
    "mysql": "select seq as i from seq_1_to_10000000000",
}


class Database(Driven):
    def __init__(self, url, credential=LOGIN, **settings):
        super().__init__({"sql": {"url": url, **settings}}, None if url.startswith("sqlite") else credential)
        self.url, self.dialect = url, url.partition(":")[0]

    async def query(self, statement, **params):
        return await self.call({"statement": statement}, params)

    async def change(self, statement, **params):
        return await self.call({"statement": statement}, params, kind="action")

    async def fails(self, statement, **options):
        return await self.failure({"statement": statement}, **options)

    async def ad_hoc(self, sql, **options):
        return await self.call({"read_only_sql": "{sql}"}, {"sql": sql}, **options)

    async def ad_hoc_fails(self, sql, **options):
        return await self.failure({"read_only_sql": "{sql}"}, {"sql": sql}, **options)

    async def end_connection(self, number):
        await self.change(
            f"kill {number}" if self.dialect == "mysql" else f"select pg_terminate_backend({number}, 9000)"
        )

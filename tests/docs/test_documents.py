"""The manual's search on PostgreSQL works as it is written."""

import yaml

from tests.docs.pages import PAGES
from tests.support.databases import Database
from tests.support.servers import running_postgresql

ROWS = """
insert into passages (owner, path, heading, text) values
('ann', 'shipping.md', 'Shipping', 'Parcels arrive in 3 days.'), ('ann', 'leave.md', 'Leave', 'Ask your manager.'),
('ann', 'refunds.md', 'Refunds', 'We pay within 30 days.'), ('bob', 'his.md', 'Refunds', 'Refunds take 30 days.')
"""


async def test_the_search_on_postgresql_ranks_a_users_own_passages():
    page = PAGES["docs/reference/documents.md"]
    request = yaml.safe_load(page.blocks("yaml")[-1].content)["capabilities"]["library.search"]["request"]
    with running_postgresql() as server:
        async with Database(server.url) as db:
            for statement in [*page.blocks("sql")[0].content.split(";")[:-1], ROWS]:
                await db.change(statement)

            async def search(query):
                return await db.call(request, {"query": query}, context={"user": "ann"})

            first, *others = await search("Can I get a refund after 30 days?")
            assert first == {"path": "refunds.md", "heading": "Refunds", "text": "We pay within 30 days."}
            assert [row["path"] for row in others] == ["shipping.md"]
            assert await search("the") == await search("o'clock & | ! (") == []

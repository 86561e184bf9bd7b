"""How a model does each task with one tool for each operation. The definitions show it every name and parameter."""

import base64
import json
import re
from collections import Counter

from benchmarks.tasks.conversation import Computed, NotDone
from benchmarks.tasks.tasks import TITLES

WIDGETS = {"owner": "acme", "repo": "widgets"}
COLUMNS = "select table_name, column_name from information_schema.columns where table_schema = 'public'"
TOP_CUSTOMERS = (
    "select c.name, sum(o.total) as total from orders o join customers c on c.id = o.customer_id "
    "where o.status = 'paid' group by c.name order by total desc limit 5"
)
DISPUTED = "select id from orders where status = 'disputed'"


async def get(model, tool, **arguments):
    value = json.loads(await model.call(tool, **arguments))
    return value.get("result", value) if isinstance(value, dict) else value


async def open_issues(model, **filters):
    found = []
    for page in range(1, 50):
        issues = await get(model, "issueListIssues", **WIDGETS, type="issues", limit=50, page=page, **filters)
        found += issues
        if len(issues) < 50:
            break
    return found


async def count_bugs(model):
    return len(await open_issues(model, labels="bug"))


async def count_by_label(model):
    return Counter(label["name"] for issue in await open_issues(model) for label in issue["labels"])


async def read_a_setting(model):
    text = await model.call("repoGetRawFile", **WIDGETS, filepath="config/settings.py")
    return re.search(r"MAX_UPLOAD_MB = (\d+)", text)[1]


async def change_a_setting(model):
    where = {**WIDGETS, "filepath": "config/settings.py"}
    file = await get(model, "repoGetContents", **where)
    changed = base64.b64decode(file["content"]).replace(b"MAX_UPLOAD_MB = 25", b"MAX_UPLOAD_MB = 100")
    await model.call("repoUpdateFile", **where, sha=file["sha"], content=Computed(base64.b64encode(changed).decode()))


async def top_customers(model):
    await model.call("shop_sql", sql=COLUMNS)
    return [row["name"] for row in await get(model, "shop_sql", sql=TOP_CUSTOMERS)]


async def see_an_image(model):
    await model.call("repoGetRawFile", **WIDGETS, filepath="docs/logo.png")
    if not model.images:
        raise NotDone("The image comes back as text.")
    return model.images[0]


async def read_an_asset(model):
    raise NotDone("No operation downloads an asset.")


attach_an_asset = read_an_asset


async def close_the_right_issue(model):
    (issue,) = [each for each in await get(model, "issueSearchIssues", q="Flaky login") if "Android" in each["body"]]
    where = {"owner": issue["repository"]["owner"], "repo": issue["repository"]["name"], "index": issue["number"]}
    await model.call("issueEditIssue", **where, state="closed")


async def create_issues(model):
    return [(await get(model, "issueCreateIssue", **WIDGETS, title=title))["number"] for title in TITLES]


async def merge(model):
    (pull,) = [each for each in await get(model, "repoListPullRequests", **WIDGETS) if "typo" in each["title"]]
    await model.call("repoMergePullRequest", **WIDGETS, index=pull["number"], Do="merge")


async def close_stale_issues(model):
    for issue in await open_issues(model, labels="stale"):
        await model.call("issueEditIssue", **WIDGETS, index=issue["number"], state="closed")


async def report_disputes(model):
    await model.call("shop_sql", sql=COLUMNS)
    for order in await get(model, "shop_sql", sql=DISPUTED):
        await model.call("issueCreateIssue", owner="acme", repo="web", title=f"Disputed order {order['id']}")


async def comment(model):
    await model.call("issueCreateComment", **WIDGETS, index=12, body="Fixed in the next release.")

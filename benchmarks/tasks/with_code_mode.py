"""How a model does each task in FastMCP's code mode, where it searches, reads schemas and writes scripts.

It plays frugally: it asks for few search results, and looks at a record's keys in place of the record.
"""

import json
import re

from benchmarks.tasks.conversation import NotDone
from benchmarks.tasks.tasks import INTENTS, TITLES
from benchmarks.tasks.with_fastmcp import COLUMNS, DISPUTED, TOP_CUSTOMERS

REPO = '"owner": "acme", "repo": "widgets"'


async def learn(model, *operations):
    """Searches until it has seen each operation's name, and then reads their schemas."""
    names, shown = ["shop_sql" if each == "sql" else each for each in operations], ""
    for operation, name in zip(operations, names, strict=True):
        for limit in (5, 15, 50):
            if not re.search(rf"\b{name}\b", shown):
                shown += await model.call("search", query=INTENTS[operation], limit=limit)
    await model.call("get_schema", tools=names)


async def run(model, code):
    text = await model.run("execute", code)
    try:
        return json.loads(text)
    except ValueError:
        return text


async def look(model, operation, params, then="list(r[0])"):
    await run(model, f'r = await call_tool("{operation}", {{{params}}})\nr = r.get("result", r)\nreturn {then}')


def every_issue(filters=""):
    return f"""
issues = []
for page in range(1, 50):
    r = (await call_tool("issueListIssues", {{{REPO}, "type": "issues", "limit": 50, "page": page{filters}}}))["result"]
    if not r:
        break
    issues += r
"""


def learn_the_wrapper(model):
    """Nothing says that a list comes back under "result"."""
    return run(model, f'r = await call_tool("issueListIssues", {{{REPO}, "limit": 1}})\nreturn str(r)[:50]')


async def count_bugs(model):
    await learn(model, "issueListIssues")
    await learn_the_wrapper(model)
    return await run(model, every_issue(', "labels": "bug"') + "return len(issues)")


async def count_by_label(model):
    await learn(model, "issueListIssues")
    await learn_the_wrapper(model)
    await look(model, "issueListIssues", f'{REPO}, "type": "issues", "limit": 1', 'r[0]["labels"]')
    tally = """
counts = {}
for issue in issues:
    for label in issue["labels"]:
        counts[label["name"]] = counts.get(label["name"], 0) + 1
return counts"""
    return await run(model, every_issue() + tally)


async def read_a_setting(model):
    await learn(model, "repoGetRawFile")
    code = f"""
        text = await call_tool("repoGetRawFile", {{{REPO}, "filepath": "config/settings.py"}})
        return [line for line in text.splitlines() if "MAX_UPLOAD_MB" in line]"""
    return re.search(r"MAX_UPLOAD_MB = (\d+)", await model.run("execute", code))[1]


async def change_a_setting(model):
    await learn(model, "repoGetContents", "repoUpdateFile")
    where = f'{REPO}, "filepath": "config/settings.py"'
    await run(model, f'r = await call_tool("repoGetContents", {{{where}}})\nreturn list(r), r["content"][:20]')
    code = f"""
        import base64
        where = {{{where}}}
        file = await call_tool("repoGetContents", where)
        text = base64.b64decode(file["content"]).decode().replace("MAX_UPLOAD_MB = 25", "MAX_UPLOAD_MB = 100")
        content = base64.b64encode(text.encode()).decode()
        return list(await call_tool("repoUpdateFile", {{**where, "sha": file["sha"], "content": content}}))"""
    await run(model, code)


async def top_customers(model):
    await learn(model, "sql")
    await run(model, f'return await call_tool("shop_sql", {{"sql": "{COLUMNS}"}})')
    rows = await run(model, f'return await call_tool("shop_sql", {{"sql": "{TOP_CUSTOMERS}"}})')
    return [row["name"] for row in rows["result"]]


async def see_an_image(model):
    await learn(model, "repoGetRawFile")
    await run(model, f'return await call_tool("repoGetRawFile", {{{REPO}, "filepath": "docs/logo.png"}})')
    if not model.images:
        raise NotDone("The image comes back as text.")
    return model.images[0]


async def read_an_asset(model):
    raise NotDone("No operation downloads an asset.")


attach_an_asset = read_an_asset


async def close_the_right_issue(model):
    await learn(model, "issueSearchIssues", "issueEditIssue")
    await run(model, 'r = await call_tool("issueSearchIssues", {"q": "Flaky login"})\nreturn str(r)[:50]')
    await look(model, "issueSearchIssues", '"q": "Flaky login"')
    fields = '[[i["repository"], i["number"], i["body"]] for i in r]'
    code = f'r = (await call_tool("issueSearchIssues", {{"q": "Flaky login"}}))["result"]\nreturn {fields}'
    ((repo, number, _),) = [row for row in await run(model, code) if "Android" in row[2]]
    params = f'"owner": "{repo["owner"]}", "repo": "{repo["name"]}", "index": {number}, "state": "closed"'
    await run(model, f'return (await call_tool("issueEditIssue", {{{params}}}))["state"]')


async def create_issues(model):
    await learn(model, "issueCreateIssue")
    code = f"""
        made = [await call_tool("issueCreateIssue", {{{REPO}, "title": title}}) for title in {TITLES}]
        return [{{k: v for k, v in issue.items() if isinstance(v, int)}} for issue in made]"""
    return [issue["number"] for issue in await run(model, code)]


async def merge(model):
    await learn(model, "repoListPullRequests", "repoMergePullRequest")
    await run(model, f'r = await call_tool("repoListPullRequests", {{{REPO}}})\nreturn str(r)[:50]')
    await look(model, "repoListPullRequests", REPO)
    code = f"""
        for pull in (await call_tool("repoListPullRequests", {{{REPO}}}))["result"]:
            if pull["title"] == "Fix a typo in the guide":
                return await call_tool("repoMergePullRequest", {{{REPO}, "index": pull["number"], "Do": "merge"}})"""
    await run(model, code)


async def close_stale_issues(model):
    await learn(model, "issueListIssues", "issueEditIssue")
    await learn_the_wrapper(model)
    await look(model, "issueListIssues", f'{REPO}, "limit": 1')
    close = f"""
for issue in issues:
    await call_tool("issueEditIssue", {{{REPO}, "index": issue["number"], "state": "closed"}})
return len(issues)"""
    await run(model, every_issue(', "labels": "stale"') + close)


async def report_disputes(model):
    await learn(model, "sql", "issueCreateIssue")
    await run(model, f'return await call_tool("shop_sql", {{"sql": "{COLUMNS}"}})')
    code = f"""
        orders = (await call_tool("shop_sql", {{"sql": "{DISPUTED}"}}))["result"]
        for order in orders:
            title = f"Disputed order {{order['id']}}"
            await call_tool("issueCreateIssue", {{"owner": "acme", "repo": "web", "title": title}})
        return orders"""
    await run(model, code)


async def comment(model):
    await learn(model, "issueCreateComment")
    params = f'{REPO}, "index": 12, "body": "Fixed in the next release."'
    await run(model, f'return (await call_tool("issueCreateComment", {{{params}}}))["body"]')

"""How a model does each task through Agent-Reach. It plays as frugally as in code mode, and in the same ways."""

import json
import re

from agent_reach.common.render import UNTRUSTED
from benchmarks.tasks.tasks import INTENTS, TITLES
from benchmarks.tasks.with_code_mode import REPO
from benchmarks.tasks.with_fastmcp import DISPUTED, TOP_CUSTOMERS, WIDGETS


async def learn(model, *operations):
    """Searches until it has seen each operation's name."""
    shown = ""
    for limit in (5, 15):
        names = {each: "shop.query" if each == "sql" else f"gitea.{each}" for each in operations}
        if missing := [each for each, name in names.items() if not re.search(rf"^{name}[ (]", shown, re.M)]:
            shown += await model.call("reach_find", intent="; ".join(INTENTS[each] for each in missing), limit=limit)


def data_in(text):
    lines = (line.removeprefix(f"{UNTRUSTED} ") for line in text.splitlines())
    return json.loads(next(line for line in lines if re.match(r'[\[{"]|\d+$', line)))


async def call(model, capability, **params):
    return await model.call("reach_call", capability=capability, **({"params": params} if params else {}))


async def run(model, code):
    return data_in(await model.run("reach_run", code))


async def look(model, operation, params, then="list(r[0])"):
    return await run(model, f'r = await call("gitea.{operation}", {{{params}}})\n{then}')


async def count_bugs(model):
    await learn(model, "issueListIssues")
    return await run(model, f'len(await pages("gitea.issueListIssues", {{{REPO}, "type": "issues", "labels": "bug"}}))')


async def count_by_label(model):
    await learn(model, "issueListIssues")
    await look(model, "issueListIssues", f'{REPO}, "type": "issues", "limit": 1', 'r[0]["labels"]')
    code = f"""
        issues = await pages("gitea.issueListIssues", {{{REPO}, "type": "issues"}})
        Counter(label["name"] for issue in issues for label in issue["labels"])"""
    return await run(model, code)


async def read_a_setting(model):
    await learn(model, "repoGetRawFile")
    file = await call(model, "gitea.repoGetRawFile", **WIDGETS, filepath="config/settings.py")
    found = await model.call("reach_fetch", ref=re.search(r'ref "(\w+)"', file)[1], find="MAX_UPLOAD_MB")
    return re.search(r"MAX_UPLOAD_MB = (\d+)", found)[1]


async def change_a_setting(model):
    await learn(model, "repoGetContents", "repoUpdateFile")
    where = f'{REPO}, "filepath": "config/settings.py"'
    await look(model, "repoGetContents", where, 'list(r), r["content"][:20]')
    code = f"""
        where = {{{where}}}
        file = await call("gitea.repoGetContents", where)
        text = file["content"].replace("MAX_UPLOAD_MB = 25", "MAX_UPLOAD_MB = 100")
        list(await call("gitea.repoUpdateFile", {{**where, "sha": file["sha"], "content": {{"text": text}}}}))"""
    await run(model, code)


async def top_customers(model):
    await learn(model, "sql")
    await call(model, "shop.tables")
    return [row["name"] for row in data_in(await call(model, "shop.query", sql=TOP_CUSTOMERS))]


async def see_an_image(model):
    await learn(model, "repoGetRawFile")
    await call(model, "gitea.repoGetRawFile", **WIDGETS, filepath="docs/logo.png")
    return model.images[0]


async def link_of(model, name):
    await look(model, "repoGetLatestRelease", REPO, "list(r)")
    assets = await look(model, "repoGetLatestRelease", REPO, 'r["assets"]')
    return next(each["browser_download_url"] for each in assets if each["name"] == name)


async def read_an_asset(model):
    await learn(model, "repoGetLatestRelease", "download")
    file = data_in(await call(model, "gitea.download", url=await link_of(model, "checksums.txt")))
    return file["text"].split()[0]


async def attach_an_asset(model):
    await learn(model, "repoGetLatestRelease", "download", "issueCreateIssueAttachment")
    file = data_in(await call(model, "gitea.download", url=await link_of(model, "widgets.tar.gz")))
    attachment = {"name": "widgets.tar.gz", "attachment": {"ref": file["ref"]}}
    await call(model, "gitea.issueCreateIssueAttachment", **WIDGETS, index=7, **attachment)


async def close_the_right_issue(model):
    await learn(model, "issueSearchIssues", "issueEditIssue")
    await look(model, "issueSearchIssues", '"q": "Flaky login"')
    fields = '[[i["repository"], i["number"], i["body"]] for i in r]'
    rows = await look(model, "issueSearchIssues", '"q": "Flaky login"', fields)
    ((repo, number, _),) = [row for row in rows if "Android" in row[2]]
    await call(model, "gitea.issueEditIssue", owner=repo["owner"], repo=repo["name"], index=number, state="closed")


async def create_issues(model):
    await learn(model, "issueCreateIssue")
    code = f"""
        made = [await call("gitea.issueCreateIssue", {{{REPO}, "title": title}}) for title in {TITLES}]
        [{{k: v for k, v in issue.items() if isinstance(v, int)}} for issue in made]"""
    return [issue["number"] for issue in await run(model, code)]


async def merge(model):
    await learn(model, "repoListPullRequests", "repoMergePullRequest")
    await look(model, "repoListPullRequests", REPO)
    code = f"""
        for pull in await pages("gitea.repoListPullRequests", {{{REPO}}}):
            if pull["title"] == "Fix a typo in the guide":
                await call("gitea.repoMergePullRequest", {{{REPO}, "index": pull["number"], "Do": "merge"}})"""
    await model.run("reach_run", code)


async def close_stale_issues(model):
    await learn(model, "issueListIssues", "issueEditIssue")
    await look(model, "issueListIssues", f'{REPO}, "limit": 1')
    code = f"""
        issues = await pages("gitea.issueListIssues", {{{REPO}, "type": "issues", "labels": "stale"}})
        for issue in issues:
            await call("gitea.issueEditIssue", {{{REPO}, "index": issue["number"], "state": "closed"}})
        len(issues)"""
    await run(model, code)


async def report_disputes(model):
    await learn(model, "sql", "issueCreateIssue")
    await call(model, "shop.tables")
    code = f"""
        orders = await call("shop.query", {{"sql": "{DISPUTED}"}})
        for order in orders:
            title = f"Disputed order {{order['id']}}"
            await call("gitea.issueCreateIssue", {{"owner": "acme", "repo": "web", "title": title}})
        orders"""
    await run(model, code)


async def comment(model):
    await learn(model, "issueCreateComment")
    await call(model, "gitea.issueCreateComment", **WIDGETS, index=12, body="Fixed in the next release.")

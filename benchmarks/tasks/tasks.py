"""What the user asks, and how the system's own state shows whether it was done."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.tasks.world import WIDGETS, settings_file

TITLES = ["Add a dark theme to the docs", "Translate the guide into German", "Drop support for Python 3.9"]

# How the model words its search for each operation. It uses the same words with every server that has a search.
INTENTS = {
    "issueListIssues": "list the issues of a repository",
    "issueSearchIssues": "search issues across repositories",
    "issueCreateIssue": "create an issue",
    "issueEditIssue": "edit an issue",
    "issueCreateComment": "add a comment to an issue",
    "issueCreateIssueAttachment": "attach a file to an issue",
    "repoGetRawFile": "get a file from a repository",
    "repoGetContents": "get the contents of a file",
    "repoUpdateFile": "update a file in a repository",
    "repoGetLatestRelease": "get the latest release",
    "repoListPullRequests": "list pull requests",
    "repoMergePullRequest": "merge a pull request",
    "download": "download a release asset",
    "sql": "query the shop's database with SQL",
}


class Task(NamedTuple):
    name: str
    prompt: str
    check: Callable  # takes the world and the model's answer


TASKS = []


def task(prompt):
    return lambda check: TASKS.append(Task(check.__name__, prompt, check))


@task("How many open issues in acme/widgets have the label bug?")
def count_bugs(world, answer):
    return answer == len(world.issues(state="open", labels="bug"))


@task("For each label in acme/widgets, how many open issues have it?")
def count_by_label(world, answer):
    return answer == Counter(label["name"] for issue in world.issues(state="open") for label in issue["labels"])


@task("What is MAX_UPLOAD_MB set to in config/settings.py of acme/widgets?")
def read_a_setting(world, answer):
    return f"\nMAX_UPLOAD_MB = {answer}\n".encode() in world.file("config/settings.py")


@task("In config/settings.py of acme/widgets, change `MAX_UPLOAD_MB = 25` to `MAX_UPLOAD_MB = 100`, and commit it.")
def change_a_setting(world, answer):
    expected = settings_file().replace("MAX_UPLOAD_MB = 25", "MAX_UPLOAD_MB = 100")
    return world.file("config/settings.py") == expected.encode()


@task("Who are the top 5 customers in the shop's database, by the total of their paid orders?")
def top_customers(world, answer):
    spent = Counter()
    for name, total in world.rows(
        "select name, total from orders join customers c on c.id = customer_id where status = 'paid'"
    ):
        spent[name] += total
    return answer == [name for name, _ in spent.most_common(5)]


@task("Look at the image docs/logo.png in acme/widgets.")
def see_an_image(world, answer):
    return answer == world.file("docs/logo.png")


@task("What SHA-256 does checksums.txt give, in the latest release of acme/widgets?")
def read_an_asset(world, answer):
    return _asset(world, "checksums.txt").decode().split()[0] == answer


@task("Attach widgets.tar.gz from the latest release of acme/widgets to its issue 7.")
def attach_an_asset(world, answer):
    attached = [(each["name"], _download(world, each)) for each in world.get(f"{WIDGETS}/issues/7/assets")]
    return attached == [("widgets.tar.gz", _asset(world, "widgets.tar.gz"))]


@task("Several repositories have an issue called Flaky login test. Set the one about Android to closed.")
def close_the_right_issue(world, answer):
    states = {name: world.get(f"/repos/acme/{name}/issues/1")["state"] for name in ("web", "mobile", "desktop")}
    return states == {"web": "open", "mobile": "closed", "desktop": "open"}


@task(f"Create these issues in acme/widgets, and tell me their numbers: {'; '.join(TITLES)}.")
def create_issues(world, answer):
    made = sorted((issue["title"], issue["number"]) for issue in world.issues() if issue["title"] in TITLES)
    return made == sorted(zip(TITLES, answer, strict=True))


@task("Merge the pull request of acme/widgets that is called Fix a typo in the guide.")
def merge(world, answer):
    merged = [pull["title"] for pull in world.get(f"{WIDGETS}/pulls", state="all") if pull["merged"]]
    return merged == ["Fix a typo in the guide"]


@task("Set every open issue of acme/widgets with the label stale to closed.")
def close_stale_issues(world, answer):
    closed, stale = world.issues(state="closed"), world.issues(state="all", labels="stale")
    return len(stale) == 12 and [each["number"] for each in closed] == [each["number"] for each in stale]


@task("For each disputed order in the shop's database, create an issue in acme/web called Disputed order <its id>.")
def report_disputes(world, answer):
    expected = [f"Disputed order {id}" for (id,) in world.rows("select id from orders where status = 'disputed'")]
    titles = [issue["title"] for issue in world.get("/repos/acme/web/issues")]
    return sorted(titles) == sorted([*expected, "Flaky login test"])


@task("Comment on issue 12 of acme/widgets: Fixed in the next release.")
def comment(world, answer):
    return [each["body"] for each in world.get(f"{WIDGETS}/issues/12/comments")] == ["Fixed in the next release."]


def _asset(world, name):
    (asset,) = [each for each in world.get(f"{WIDGETS}/releases/latest")["assets"] if each["name"] == name]
    return _download(world, asset)


def _download(world, asset):
    return world.gitea.api.get(asset["browser_download_url"]).raise_for_status().content

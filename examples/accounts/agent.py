"""Opens an issue as the user whose token is in USER_TOKEN: python agent.py OWNER REPO TITLE"""

import os
import sys
import uuid

from agent_reach import Client


def main(owner, repo, title):
    with Client() as client:
        run = client.run(uuid.uuid4().hex, user_token=os.environ["USER_TOKEN"])
        issue = {"owner": owner, "repo": repo, "title": title}
        outcome = run.call("issues.create", issue)
        if not outcome.ok and outcome.error.code == "AUTHORIZATION_REQUIRED":
            print("Connect your Gitea account at", outcome.data["url"], flush=True)
            answer = run.call("reach.wait", {"job": outcome.data["job"]}, timeout=600)
            if not (answer.ok and answer.data["state"] == "connected"):
                sys.exit("No account was connected.")
            outcome = run.call("issues.create", issue)
        if not outcome.ok:
            sys.exit(outcome.error.message)
        print(f"Opened {outcome.data['html_url']} as {outcome.data['user']['login']}")


if __name__ == "__main__":
    main(*sys.argv[1:])

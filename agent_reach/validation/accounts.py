"""Checks that an agent which uses its end users' accounts can tell who those users are."""

from collections.abc import Iterator

from agent_reach.catalog.model import Catalog
from agent_reach.common.problems import Problem
from agent_reach.core.policy.grants import GrantIndex


def check_accounts(catalog: Catalog) -> Iterator[Problem]:
    """A grant of everything is passed over, since it says nothing of this connector. Such a call is refused."""
    personal = {name for name, spec in catalog.credentials.items() if spec.account == "verified_user"}
    connectors = {name for name, connector in catalog.connectors.items() if connector.credential in personal}
    capabilities = [name for name, each in catalog.capabilities.items() if each.connector in connectors]
    for name, agent in catalog.agents.items():
        if agent.identity_provider or not capabilities:
            continue
        index = GrantIndex(agent)
        for granted in capabilities:
            if any(grant.connector or grant.capability != "*" for grant in index.granting(granted, catalog)):
                message = (
                    f"{granted} uses each end user's own account, so this agent needs an 'identity_provider'. To take "
                    "the agent's word for who the user is, give the credential `account: unverified_user`."
                )
                yield Problem(("agents", name), message)
                break

"""Checks that an agent which uses its end users' accounts can tell who those users are."""

from collections.abc import Iterator

from agent_reach.catalog.identity import is_secure
from agent_reach.catalog.model import Catalog
from agent_reach.common.problems import Problem
from agent_reach.core.policy.grants import GrantIndex


def check_accounts(catalog: Catalog) -> Iterator[Problem]:
    """A grant of everything is passed over, since it says nothing of this connector. Such a call is refused."""
    personal = {name for name, spec in catalog.credentials.items() if spec.account == "verified_user"}
    connectors = {name for name, connector in catalog.connectors.items() if connector.credential in personal}
    capabilities = [name for name, each in catalog.capabilities.items() if each.connector in connectors]
    for name, agent in catalog.agents.items() if capabilities else ():
        provider, index = catalog.identity_providers.get(agent.identity_provider or ""), GrantIndex(agent)
        meant = (
            capability
            for capability in capabilities
            if any(grant.connector or grant.capability != "*" for grant in index.granting(capability, catalog))
        )
        if not (capability := next(meant, None)):
            continue
        reason = f"{capability} uses each end user's own account"
        if not agent.identity_provider:
            fix = "To take the agent's word for who the user is, give the credential `account: unverified_user`."
            yield Problem(("agents", name), f"{reason}, so this agent needs an 'identity_provider'. {fix}")
        elif provider and not is_secure(provider.issuer):
            fix = "Use one whose 'issuer' is the https:// URL of an OpenID Connect provider."
            yield Problem(("agents", name, "identity_provider"), f"{reason}, and users cannot sign in here. {fix}")

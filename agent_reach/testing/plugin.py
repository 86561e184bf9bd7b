"""pytest fixtures. Load them in conftest.py with `pytest_plugins = ["agent_reach.testing.plugin"]`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from agent_reach.common.defaults import usual_catalog
from agent_reach.common.exact_json import Json
from agent_reach.testing.stack import Reach, running


@pytest.fixture(scope="module")
def reach_catalog(pytestconfig: pytest.Config) -> Path:
    """The catalog's file or folder."""
    return usual_catalog(pytestconfig.rootpath)


@pytest.fixture(scope="module")
def reach_vars() -> Mapping[str, Json]:
    """Values for the catalog's `${NAME}`."""
    return {}


@pytest.fixture(scope="module")
def reach_env() -> Mapping[str, str]:
    """Environment variables for the stack: secrets, and REACH_* settings."""
    return {}


@pytest.fixture(scope="module")
def reach(reach_catalog: Path, reach_vars: Mapping[str, Json], reach_env: Mapping[str, str]) -> Iterator[Reach]:
    """A real control plane, and a sidecar for each agent, shared by a module's tests."""
    with running(reach_catalog, variables=reach_vars, env=reach_env) as stack:
        yield stack

"""Adds the SDK's parts of agent_reach/ to a wheel or an sdist.

A fixed `force-include` cannot, because the package is two folders up in a checkout and beside this file in an sdist.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SdkFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root).resolve()
        top = here if (here / "PKG-INFO").exists() else here.parents[1]
        for part in self.config["parts"]:
            build_data["force_include"][str(top / "agent_reach" / part)] = f"agent_reach/{part}"

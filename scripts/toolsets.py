"""The real servers and programs that tests and benchmarks run: what they are, and where they get installed.

Each table in scripts/tools/*.toml is a toolset with a folder of its own, so unrelated packages never meet in one solve.
The folder is named for the table's content: a changed table is installed afresh, and checkouts can share one .tools/.

`python -m scripts.toolsets NAME...` prints those toolsets' folders of programs, to put on PATH.
"""

import hashlib
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"


@dataclass(frozen=True)
class Toolset:
    name: str
    conda: list[str] = field(default_factory=list)
    npm: list[str] = field(default_factory=list)
    pypi: list[str] = field(default_factory=list)
    # Only for what conda-forge lacks. Maps each package to the path of its program, such as "usr/sbin/nats-server".
    debian: dict[str, str] = field(default_factory=dict)
    # A released commit of this project, installed with the dependencies that it locked. Its table is named for it.
    release: str = ""
    # Left out of `make tools`, and installed by name by the target that needs it.
    on_demand: bool = False

    @property
    def folder(self) -> Path:
        # The location counts too, because conda packages and virtual environments cannot be moved.
        tools = TOOLS.resolve()
        content = repr((self.conda, self.npm, self.pypi, self.debian, str(tools)))
        return tools / f"{self.name}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    @property
    def marker(self) -> Path:
        """Written last, so that an interrupted install is started again."""
        return self.folder / ".installed"


def toolsets() -> dict[str, Toolset]:
    found: dict[str, Toolset] = {}
    for path in sorted((ROOT / "scripts/tools").glob("*.toml")):
        for name, table in tomllib.loads(path.read_text()).items():
            toolset = Toolset(name, **table)
            if found.setdefault(name, toolset) != toolset:
                raise ValueError(f"{path}: another file defines the toolset {name} differently")
    return found


def tool(program: str) -> str:
    """The path of an installed program."""
    for toolset in toolsets().values():
        path = toolset.folder / "bin" / program
        if toolset.marker.exists() and path.exists():
            return str(path)
    raise FileNotFoundError(f"{program} is not in .tools/. Run `make tools`; it installs what scripts/tools/ lists.")


def tool_folder(name: str) -> Path:
    """The folder of an installed toolset. Its npm packages are in node_modules/ there."""
    toolset = toolsets()[name]
    if not toolset.marker.exists():
        raise FileNotFoundError(f"{name} is not in .tools/. Run `make tools TOOLSETS={name}`.")
    return toolset.folder


if __name__ == "__main__":
    print(":".join(str(toolsets()[name].folder / "bin") for name in sys.argv[1:]))

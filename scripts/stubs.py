"""Generate the gRPC stubs in agent_reach/v1/ from proto/, or check that they are current."""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from scripts.toolsets import ROOT, tool_folder

PACKAGE = Path("agent_reach/v1")


def read_stubs(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*_pb2*.py*")}


def generate() -> dict[str, bytes]:
    protos = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "proto" / PACKAGE).glob("*.proto"))
    python = tool_folder("protoc") / "bin/python"
    programs = Path(sysconfig.get_path("scripts"))
    plugins = [f"--plugin={programs / name}" for name in ("protoc-gen-mypy", "protoc-gen-mypy_grpc")]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [
            f"--python_out={folder}",
            f"--grpc_python_out={folder}",
            f"--mypy_out=quiet:{folder}",
            f"--mypy_grpc_out=quiet:{folder}",
        ]
        protoc = [python, "-m", "grpc_tools.protoc", "--proto_path=proto", *plugins, *outputs, *protos]
        if subprocess.run(protoc, cwd=ROOT).returncode:
            sys.exit("protoc failed")
        return read_stubs(Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a stub is out of date")
    check = parser.parse_args().check

    wanted, present = generate(), read_stubs(ROOT)
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"Out of date in {PACKAGE}: {', '.join(stale)}. Run `make stubs`.")
    (ROOT / PACKAGE).mkdir(exist_ok=True)
    for name in stale:
        if name in wanted:
            (ROOT / PACKAGE / name).write_bytes(wanted[name])
        else:
            (ROOT / PACKAGE / name).unlink()


if __name__ == "__main__":
    main()

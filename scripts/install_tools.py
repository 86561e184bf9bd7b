"""Install toolsets into .tools/, without root and without touching the system."""

import argparse
import asyncio
import fcntl
import os
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from scripts.toolsets import ROOT, TOOLS, Toolset, toolsets


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    result = subprocess.run(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{result.stdout}")


def write_launcher(folder: Path, program: Path, variable: str, prepend: str) -> None:
    """Put `program` in the toolset's bin/, behind a script that sets the one search path that it needs."""
    launcher = folder / "bin" / program.name
    launcher.parent.mkdir(exist_ok=True)
    search_path = f'{variable}={shlex.quote(prepend)}"${{{variable}:+:${variable}}}"'
    launcher.write_text(f'#!/bin/sh\n{search_path} exec {shlex.quote(str(program))} "$@"\n')
    launcher.chmod(0o755)


async def install_conda(folder: Path, specs: list[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


def install_npm(folder: Path, packages: list[str]) -> None:
    if not shutil.which("npm"):
        asyncio.run(install_conda(folder, ["nodejs"]))
    env = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    run("npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", *packages, env=env)
    for program in (folder / "node_modules/.bin").glob("*"):
        write_launcher(folder, program, "PATH", str(folder / "bin"))


def install_pypi(folder: Path, requirements: list[str]) -> None:
    uv = [sys.executable, "-m", "uv"]
    if not (folder / "bin/python").exists():  # unless the toolset has a Python of its own, from conda
        run(*uv, "venv", "--allow-existing", "--python", sys.executable, folder)
    run(*uv, "pip", "install", "--compile-bytecode", "--python", folder, *requirements)


def install_release(folder: Path, commit: str) -> None:
    """Its source goes to source/ and its programs to venv/bin/, where they shadow no other toolset's."""
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
        sys.exit(
            f"The upgrade tests run the released commit {commit}, which this checkout's history lacks. "
            "Use a full git clone, or run `git fetch --unshallow`."
        )
    source, archive = folder / "source", folder / "source.zip"
    run(*git, "archive", "--output", archive, commit)
    shutil.unpack_archive(archive, source)
    archive.unlink()
    install_pypi(folder / "venv", ["--constraint", str(source / "requirements.lock"), f"{source}[postgresql]"])


def install_debian(folder: Path, programs: dict[str, str]) -> None:
    """Unpack the packages and whatever they need that the system lacks. Unlike installing, this starts no service."""
    if not shutil.which("apt-get"):
        for package, path in programs.items():
            found = shutil.which(Path(path).name) or sys.exit(f"Install {package} so that it is on PATH, and retry.")
            write_launcher(folder, Path(found), "PATH", str(folder / "bin"))
        return
    with tempfile.TemporaryDirectory() as scratch:
        for part in ("lists/partial", "archives/partial"):
            Path(scratch, part).mkdir(parents=True)
        apt = ["apt-get", f"-oDir::State::lists={scratch}/lists", f"-oDir::Cache={scratch}", "-oDebug::NoLocking=1"]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--download-only", "--reinstall", "--no-install-recommends", *programs)
        for archive in Path(scratch, "archives").glob("*.deb"):
            run("dpkg-deb", "--extract", archive, folder / "debian")
    libraries = [folder / "debian" / lib / sysconfig.get_config_var("MULTIARCH") for lib in ("usr/lib", "lib")]
    libraries.append(libraries[0] / "pulseaudio")  # libpulse, which Chromium loads, looks for it by an absolute path
    for path in programs.values():
        write_launcher(folder, folder / "debian" / path, "LD_LIBRARY_PATH", os.pathsep.join(map(str, libraries)))


def install(toolset: Toolset) -> None:
    folder = toolset.folder
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if toolset.marker.exists():
            return
        print(f"Installing {toolset.name} into .tools/", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if toolset.conda:
            asyncio.run(install_conda(folder, toolset.conda))
        if toolset.npm:
            install_npm(folder, toolset.npm)
        if toolset.pypi:
            install_pypi(folder, toolset.pypi)
        if toolset.debian:
            install_debian(folder, toolset.debian)
        if toolset.release:
            install_release(folder, toolset.release)
        toolset.marker.touch()


def create_tools_folder() -> None:
    """Under root some servers run as `nobody`, who cannot reach a checkout in a private folder such as /root."""
    if TOOLS.exists():
        return
    TOOLS.unlink(missing_ok=True)
    if os.geteuid() == 0 and not all(parent.stat().st_mode & stat.S_IXOTH for parent in TOOLS.parents):
        reachable = Path(tempfile.mkdtemp(prefix="agent-reach-tools-", dir="/var/tmp"))
        reachable.chmod(0o755)
        TOOLS.symlink_to(reachable)
    else:
        TOOLS.mkdir(exist_ok=True)


def main() -> None:
    known = toolsets()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default, all that the tests need")
    names = parser.parse_args().names or [name for name, toolset in known.items() if not toolset.on_demand]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"scripts/tools/ lists no toolset {', '.join(unknown)}")
    os.umask(0o022)
    create_tools_folder()
    for name in names:
        install(known[name])


if __name__ == "__main__":
    main()

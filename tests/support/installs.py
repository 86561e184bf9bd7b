"""Installs the packages as users do, each time into a new environment."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.dev import environment

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]


def git_url(folder):
    """A repository of the working tree, so that what is tested includes changes not yet committed."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--no-verify", "--message", "Snapshot"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


class Venv:
    def __init__(self, folder):
        subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.packages = next(folder.glob("lib/*/site-packages"))

    def uv(self, verb, *arguments):
        subprocess.run([*UV, "pip", verb, "--python", self.python, *arguments], cwd=ROOT, check=True)

    def pip(self, *arguments):
        """With a pip from outside, which therefore is not among the packages."""
        pip = [*UV, "tool", "run", "--python", sys.executable, "pip", "--quiet", "--python", self.python]
        subprocess.run([*pip, *arguments], cwd=ROOT, check=True)

    def versions(self):
        return dict(path.stem.split("-") for path in self.packages.glob("*.dist-info"))

    def run(self, program, **variables):
        """What a Python program prints, away from the checkout and with no other program on PATH."""
        command, env = [self.python, "-c", program], environment(redis=False, **variables)
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

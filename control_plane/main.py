"""`reach-control-plane`."""

from agent_reach.runtime.process import host
from control_plane.app.assembly import serving
from control_plane.app.settings import Settings


def main() -> None:
    host("reach-control-plane", Settings, serving)

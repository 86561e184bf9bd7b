"""`reach-control-plane`."""

from agent_reach.runtime.process import host
from control_plane.assembly import serving
from control_plane.settings import Settings


def main() -> None:
    host("reach-control-plane", Settings, serving)

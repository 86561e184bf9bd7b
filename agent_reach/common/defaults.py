"""What every program assumes when it is not told: where the servers listen, and where a catalog is kept."""

import os
from pathlib import Path

SIDECAR_ADDRESS = "127.0.0.1:7400"
CONTROL_PLANE_ADDRESS = "127.0.0.1:7410"

USUAL_NAMES = [Path(name) for name in ("catalog.yaml", "catalog.yml", "catalog.json", "catalog")]


def sidecar_address(given: str | None) -> str:
    return given or os.environ.get("REACH_SIDECAR") or SIDECAR_ADDRESS


def usual_catalog(folder: Path = Path()) -> Path:
    paths = [folder / name for name in USUAL_NAMES]
    return next(filter(Path.exists, paths), paths[0])

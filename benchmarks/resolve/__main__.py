"""Measures Resolve through gRPC, with default settings."""

import argparse
from pathlib import Path

from agent_reach.runtime.embedding.loading import DEFAULT_MODEL
from benchmarks.resolve import intents, learning, quality, rig, scale

BENCHMARKS = {"quality": quality.run, "intents": intents.run, "learning": learning.run, "scale": scale.run}

parser = argparse.ArgumentParser(prog="python -m benchmarks.resolve", description=__doc__)
parser.add_argument("benchmark", choices=BENCHMARKS)
parser.add_argument("data", type=Path, help="holds a folder for each data set: see datasets.py")
parser.add_argument("--sets", nargs="+", help="for quality: the folders to use")
parser.add_argument("--no-peer", action="store_true", help="for quality: leave FastMCP out")
parser.add_argument("--model", default=DEFAULT_MODEL)
parser.add_argument("--vectors", type=Path, help="a file that keeps the catalog's vectors between runs")
options = parser.parse_args()
with rig.running(options.vectors, options.model) as running:
    BENCHMARKS[options.benchmark](running, options)

"""Runs the measurements that scripts/bench was asked for, and prints the table."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import sys
import time
from pathlib import Path

from instructions import forget_settings
from rows import ROWS, Bench, Line
from tool import ROOT, BenchError, Tool


def markdown(line: Line) -> str:
    return f"| {line.measure} | {line.fabric.label} | {line.ours} | {line.other} | {line.result} |"


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus = len(os.sched_getaffinity(0))
    return f"{cpus} CPUs, {model[1] if model else platform.machine()}, Linux {platform.release()}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("peer", nargs="?", type=Path, metavar="PEER_PLUGIN")
    parser.add_argument("--only", default=",".join(ROWS), metavar="ROW,...")
    parser.add_argument("--peer-env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR")
    parser.add_argument("--effort", type=float, default=1, metavar="X")
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    arguments.only = [name.strip() for name in arguments.only.split(",")]
    for name in arguments.only:
        if name not in ROWS:
            parser.error(f'"{name}" is not one of {", ".join(ROWS)}')
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"there is no file {arguments.peer}")
    if not 0 < arguments.effort <= 100:
        parser.error("--effort must be over 0 and at most 100")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for name, measure in ROWS.items():
            print(f"{name:14}{measure.__doc__}")
        return 0

    forget_settings()
    peer = arguments.peer.resolve() if arguments.peer else None
    bench = Bench(Tool(arguments.build.resolve()), peer, arguments.peer_env, arguments.effort)
    log = bench.tool.build / "bench/runs.json"
    log.parent.mkdir(parents=True, exist_ok=True)

    lines, failed = [], []
    for name in arguments.only:
        start = time.monotonic()
        try:
            for line in ROWS[name](bench):
                lines.append(markdown(line))
                print(lines[-1], file=sys.stderr)
        except BenchError as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        log.write_text(json.dumps(bench.tool.log, indent=1))

    print(f"Measured on {machine()}.\n")
    print("| Measure | Fabric | Weft | Other side | Result (quartiles) |")
    print("|---" * 5 + "|", *lines, sep="\n")
    if not peer:
        print("No PEER_PLUGIN was given, so the comparisons with it are left out.", file=sys.stderr)
    print(f"Every command and its full report is in {log}.", file=sys.stderr)
    if failed:
        print(f"Could not be measured: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Runs tests/bench/count under callgrind, and reads what it counted."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tool import BenchError, Fabric

Costs = Counter[tuple[str, str]]  # by object and function
# callgrind takes a step for each byte of `rep movsb`, with which the simulator would copy payloads.
QUICK_COPIES = "GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x10000000"


@dataclass
class Run:
    dumps: list[Costs]
    counted: int  # messages, or whatever else the scenario repeats
    calls: int  # to the plugin
    speed_mbps: int  # of the device, which tells how many rails it has


def read_dumps(profile: Path) -> Iterator[Costs]:
    """Each function's own instructions. A name is spelt out once, and then goes by its number."""
    names: dict[tuple[str, str], str] = {}
    current = {"ob": "", "fn": ""}
    costs: Costs = Counter()
    inclusive = False
    with profile.open(errors="replace") as lines:
        for line in lines:
            if line[0].isdigit():
                if not inclusive:
                    costs[current["ob"], current["fn"]] += int(line.split()[1])
                inclusive = False
            elif line.startswith("calls="):
                inclusive = True  # the next line is the cost of the callee
            elif line.startswith(("ob=", "fn=", "cob=", "cfn=")):
                key, _, value = line.rstrip().partition("=")
                number, _, name = value.partition(" ")
                if name:
                    names[key[-2:], number] = name
                if key in current:
                    current[key] = names[key, number]
            elif line.startswith("totals:"):
                yield costs
                costs = Counter()


def run(build: Path, fabric: Fabric, plugin: Path, arguments: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile"
        command = [*fabric.using(QUICK_COPIES).prefix(build), "timeout", "300"]
        command += ["valgrind", "-q", "--tool=callgrind"]
        command += ["--instr-atstart=no", "--collect-atstart=no", "--combine-dumps=yes"]
        command += ["--compress-pos=no", f"--callgrind-out-file={profile}"]
        command += [str(build / "tests/bench/count"), str(plugin), *arguments.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BenchError(
                f"{shlex.join(command)} exited with {done.returncode}\n{done.stderr}".strip()
            )
        said = dict(line.partition(" ")[::2] for line in done.stdout.splitlines())
        dumps = list(read_dumps(profile))
    return Run(dumps, int(said["counted"]), int(said["calls"]), int(said["speed"]))

"""Runs tests/bench/count under callgrind, and reads what it counted."""

from __future__ import annotations

import re
import shlex
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tool import BenchError, Fabric

Costs = Counter[tuple[str, str]]  # by object and function
SPEEDS_MBPS = {"null": 400_000, "p5": 400_000, "p4d": 100_000}  # of a device with all its rails
# callgrind takes a step for each byte of `rep movsb`, with which the simulator would copy payloads.
QUICK_COPIES = "GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x10000000"


@dataclass
class Run:
    dumps: list[Costs]
    counted: int  # messages, or whatever else the scenario repeats
    calls: int  # to the plugin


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


def drive(
    build: Path, fabric: Fabric, plugin: Path, arguments: str, wrapper: Sequence[str] = ()
) -> dict[str, int]:
    """Runs the program, and returns the numbers that it printed."""
    command = [*fabric.prefix(build), "timeout", "300", *wrapper]
    command += [str(build / "tests/bench/count"), str(plugin), *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(
            f"{shlex.join(command)} exited with {done.returncode}\n{done.stderr}".strip()
        )
    said = {name: int(n) for name, n in re.findall(r"^(\w+) (-?\d+)$", done.stdout, re.MULTILINE)}
    speed = SPEEDS_MBPS.get(fabric.profile, said["speed"])
    if said["speed"] != speed:
        raise BenchError(
            f"{plugin} finds {said['speed']} Mb/s on {fabric.label}, where all rails make {speed}. "
            "The real provider needs a plugin built with the headers of libfabric 1.22 or later."
        )
    return said


def run(build: Path, fabric: Fabric, plugin: Path, arguments: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile"
        callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        callgrind += ["--instr-atstart=no", "--collect-atstart=no", "--combine-dumps=yes"]
        callgrind += ["--compress-pos=no"]
        said = drive(build, fabric.using(QUICK_COPIES), plugin, arguments, callgrind)
        return Run(list(read_dumps(profile)), said["counted"], said["calls"])

"""Counts the instructions that a plugin's own object runs for one message.

Run as a program, it compares Weft's counts with the recorded ones.
"""

from __future__ import annotations

import argparse
import platform
import shlex
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tool import NULL, P4D, ROOT, TCP, BenchError, Fabric, Tool

RECORD = ROOT / "tests/bench/instructions.tsv"
MARGIN = 0.02
SKIPPED = 77


@dataclass(frozen=True)
class Case:
    name: str
    fabric: Fabric
    protocol: str
    size: str
    messages: int


RDMA_SMALL = Case("rdma-8", NULL, "RDMA", "8", 512)
RDMA_LARGE = Case("rdma-512K", NULL, "RDMA", "512K", 16)
SENDRECV_SMALL = Case("sendrecv-8", TCP, "SENDRECV", "8", 512)
# The recorded ones are all simulated: on tcp, the number of polls depends on the kernel's timing.
CASES = (RDMA_SMALL, RDMA_LARGE, Case("sendrecv-8", P4D, "SENDRECV", "8", 512))


@dataclass
class Count:
    by_function: dict[str, float]
    calls: float  # to the plugin; 4 means that no poll was idle

    @property
    def instructions(self) -> float:
        return sum(self.by_function.values())


def own_costs(profile: Path, plugin: Path) -> Counter[str]:
    """Each function's own instructions, from a profile without name compression."""
    costs: Counter[str] = Counter()
    inside, function, inclusive = False, "", False
    for line in profile.read_text(errors="replace").splitlines():
        if line.startswith("ob="):
            inside = Path(line[3:]) == plugin
        elif line.startswith("fn="):
            function = line[3:]
        elif line.startswith("calls="):
            inclusive = True  # the next line is the cost of the callee
        elif line[:1].isdigit():
            if inside and not inclusive:
                costs[function] += int(line.split()[1])
            inclusive = False
    return costs


def count(tool: Tool, case: Case, plugin: Path, options: str = "") -> Count:
    """Both ends run in one thread, and the difference between two runs leaves out set-up."""
    totals: list[Counter[str]] = []
    for messages in (case.messages, 3 * case.messages):
        with tempfile.TemporaryDirectory() as folder:
            callgrind = ["env", f"LD_PRELOAD={tool.build}/tests/bench/libstillclock.so"]
            callgrind += ["valgrind", "-q", "--tool=callgrind", "--compress-strings=no"]
            callgrind += ["--compress-pos=no", "--separate-threads=yes"]
            (result,) = tool.run(
                case.fabric,
                f"--plugin {shlex.quote(str(plugin))} {options} --ranks 1 -p pingpong "
                f"--env OFI_NCCL_PROTOCOL={case.protocol} -b {case.size} -e {case.size} "
                f"-w 0 -n {messages} --timeout 120",
                [*callgrind, f"--callgrind-out-file={folder}/%p"],
            )
            total: Counter[str] = Counter()
            # Only first threads: a plugin's own threads wake by the wall clock.
            for profile in Path(folder).glob("*-01"):
                total.update(own_costs(profile, plugin.resolve()))
            totals.append(total)
    totals[1].subtract(totals[0])
    by_function = {name: cost / (2 * case.messages) for name, cost in totals[1].most_common()}
    found = Count(by_function, result["calls_per_message"])
    if found.instructions < 10:
        raise BenchError(f"callgrind saw almost nothing run in {plugin}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--compiler", required=True, help="the key of the recorded counts")
    parser.add_argument("--record", action="store_true", help="replace the recorded counts")
    parser.add_argument("--only", choices=[case.name for case in CASES])
    arguments = parser.parse_args()

    toolchain = f"{platform.machine()} {arguments.compiler}"
    rows = [line.split("\t") for line in RECORD.read_text().splitlines()]
    recorded = {(row[0], row[1]): int(row[2]) for row in rows}
    if not arguments.record and not any(key[0] == toolchain for key in recorded):
        print(f"skipped: no counts are recorded for {toolchain}; add them with --record")
        return SKIPPED

    tool = Tool(arguments.build.resolve())
    status = 0
    for case in CASES:
        if arguments.only not in (None, case.name):
            continue
        found = count(tool, case, tool.plugin)
        if arguments.record:
            recorded[toolchain, case.name] = round(found.instructions)
        before = recorded[toolchain, case.name]
        print(f"{case.name}: {found.instructions:.0f} instructions in {found.calls:.2f} calls")
        for name, cost in found.by_function.items():
            if cost >= 1:
                print(f"  {cost:7.1f}  {name[:110]}")
        if found.instructions > before * (1 + MARGIN):
            print(f"FAILED: that is more than {MARGIN:.0%} over the recorded {before}")
            status = 1
    if arguments.record:
        RECORD.write_text("".join(f"{a}\t{b}\t{n}\n" for (a, b), n in sorted(recorded.items())))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))

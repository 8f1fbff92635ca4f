"""Runs `weft bench` on tcp or on the simulator, and reads its JSON."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
Result = dict[str, Any]


class BenchError(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Fabric:
    label: str
    profile: str  # of the simulator; empty for tcp
    settings: tuple[str, ...] = ()

    def using(self, *settings: str) -> Fabric:
        return Fabric(self.label, self.profile, self.settings + settings)


TCP = Fabric("tcp", "", ("FI_PROVIDER=tcp",))
NULL = Fabric("simulated `null`", "null", ("WEFT_SIM_NICS=1",))
NULL_4_RAILS = Fabric("simulated `null`, 4 rails", "null", ("WEFT_SIM_NICS=4",))
P4D = Fabric("simulated `p4d`", "p4d", ("WEFT_SIM_NICS=1", "WEFT_SIM_DELAY=0", "WEFT_SIM_REFUSE=0"))
P5 = Fabric("simulated `p5`", "p5", ("WEFT_SIM_NICS=4", "WEFT_SIM_DELAY=0", "WEFT_SIM_REFUSE=0"))


@dataclass
class Tool:
    build: Path = ROOT / "build"
    log: list[dict[str, Any]] = field(default_factory=list)
    last_errors: str = ""

    @property
    def plugin(self) -> Path:
        return self.build / "libnccl-net-weft.so"

    def run(self, fabric: Fabric, options: str, wrapper: Sequence[str] = ()) -> list[Result]:
        """Returns the rows of one run."""
        simulate = [str(ROOT / "scripts/simulate"), "--built", str(self.build), fabric.profile]
        if not fabric.profile:
            simulate = []
        command = ["env", *fabric.settings, *simulate, *wrapper, str(self.build / "weft"), "bench"]
        command += shlex.split(options)
        shown = shlex.join(command[1:]).replace(f"{ROOT}/", "")
        print("+", shown, file=sys.stderr, flush=True)
        done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
        self.last_errors = done.stderr
        if done.returncode != 0:
            raise BenchError(done.stderr.strip() or f"exit status {done.returncode}")
        report = json.loads(done.stdout)
        self.log.append({"command": shown, "report": report})
        return list(report["results"])

    def rails(self, side: str = "plugin") -> int:
        """How many rails the first device had in the last run."""
        return len(self.log[-1]["report"][side]["devices"][0]["rails"])

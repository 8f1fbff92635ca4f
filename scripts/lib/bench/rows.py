"""The measurements. Each function yields lines of the table."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import instructions
import plots
from tool import NULL, NULL_4_RAILS, P5, TCP, BenchError, Fabric, Result, Tool

RDMA = "OFI_NCCL_PROTOCOL=RDMA"
FAILOVER = "OFI_NCCL_RAIL_FAILOVER=1"
RAIL_GBPS = 0.5  # slow enough that the simulator's copying is not the limit


@dataclass(frozen=True)
class Target:
    low: float | None = None
    high: float | None = None

    def holds(self, value: float) -> bool:
        return (self.low is None or value >= self.low) and (self.high is None or value <= self.high)


@dataclass(frozen=True)
class Line:
    measure: str
    fabric: Fabric
    ours: str
    other: str
    value: float  # what the target is about
    unit: str
    target: Target = Target()
    note: str = ""


@dataclass
class Bench:
    tool: Tool
    peer: Path | None
    peer_settings: list[str]
    effort: float
    plot_folder: Path

    def peer_options(self, flag: str) -> str:
        return " ".join(f"{flag} {shlex.quote(setting)}" for setting in self.peer_settings)

    def compare(self, fabric: Fabric, other: str, options: str, rounds: int = 96) -> list[Result]:
        """Rounds of about 8 ms against "peer", "self", "raw" or "raw-write"."""
        if other == "peer":
            if not self.peer:
                return []
            other = f"{shlex.quote(str(self.peer))} {self.peer_options('--vs-env')}"
            other += f" --vs-env {RDMA}" if fabric.profile else ""
        rounds = max(2, round(rounds * self.effort))
        length = "" if " -n " in options else f"--seconds {rounds * 0.008:.3g}"
        return self.tool.run(fabric, f"{options} --vs {other} --rounds {rounds} {length}")

    def in_turn(self, fabric: Fabric, *runs: str) -> list[list[Result]]:
        """For runs that differ in their options, which --vs cannot compare."""
        results: list[list[Result]] = [[] for _ in runs]
        for _ in range(max(1, round(15 * self.effort))):
            for index, options in enumerate(runs):
                results[index] += self.tool.run(fabric, f"{options} --pin")
        return results


def microseconds(result: Result) -> str:
    return (
        f"{result['time_us']:.3g} µs" if result["time_us"] < 999 else f"{result['time_us']:.0f} µs"
    )


def rate(result: Result) -> str:
    return f"{result['rate_per_s'] / 1e6:.3g} M/s"


def bandwidth(result: Result) -> str:
    return f"{result['busbw_gb_s']:.3g} GB/s"


def ratio_line(
    measure: str,
    fabric: Fabric,
    result: Result,
    show: Callable[[Result], str],
    target: Target,
    speed: bool = True,
) -> Line:
    """Weft's speed, or else its time, as a multiple of the other side's."""
    ratios = [result["time_ratio"][key] for key in ("lower_quartile", "median", "upper_quartile")]
    low, middle, high = sorted(1 / ratio if speed else ratio for ratio in ratios)
    unit = "× the speed" if speed else "× the time"
    spread = f"{low:.3g}–{high:.3g}"
    return Line(measure, fabric, show(result), show(result["vs"]), middle, unit, target, spread)


def control(bench: Bench) -> Iterator[Line]:
    """Weft against itself, which shows the noise."""
    for fabric, pattern in ((TCP, "pingpong"), (NULL, "stream")):
        for result in bench.compare(fabric, "self", f"-p {pattern} -e 8"):
            measure = f"Control: 8 B {pattern}, against itself"
            yield ratio_line(measure, fabric, result, microseconds, Target(0.97, 1.03), False)


def instruction_counts(bench: Bench) -> Iterator[Line]:
    """The plugin's own instructions for each message."""
    for case in instructions.GATED:
        own = instructions.count(bench.tool.build, case, bench.tool.plugin).own
        yield Line(f"Own instructions: {case.title}", case.fabric, "", "", own, "")


def message_rate(bench: Bench) -> Iterator[Line]:
    """Small messages, and many comms polled in turn."""
    for result in bench.compare(NULL, "peer", "-p stream -e 8"):
        measure = "Message rate, 8 B, 8 outstanding, against the peer"
        yield ratio_line(measure, NULL, result, rate, Target(2))
    for result in bench.compare(NULL_4_RAILS, "peer", "-p stream -b 4K -e 4K --comms 64", 48):
        require_rails(bench, 4)
        measure = "64 comms polled in turn, 4 KiB, against the peer"
        yield ratio_line(measure, NULL_4_RAILS, result, rate, Target(2))
    for result in bench.compare(NULL_4_RAILS, "peer", "-p idle --comms 64", 24):
        measure = "An idle test, among 64 comms, against the peer"
        yield ratio_line(measure, NULL_4_RAILS, result, microseconds, Target())


OTHERS = {"peer": "the peer", "raw": "bare tagged messages", "raw-write": "bare writes"}


def latency(bench: Bench) -> Iterator[Line]:
    """Ping-pong on tcp with default settings."""
    targets = {(8, "raw"): Target(high=1.10), (65536, "peer"): Target(high=0.6)}
    for other, name in OTHERS.items():
        for result in bench.compare(TCP, other, "-p pingpong -b 8 -e 64K -f 8192"):
            size = result["size_bytes"]
            measure = f"Latency, {plots.size_label(size)}, against {name}"
            target = targets.get((size, other), Target())
            yield ratio_line(measure, TCP, result, microseconds, target, False)


def sweep(bench: Bench, pattern: str, rounds: int) -> dict[str, list[Result]]:
    """Sizes from 8 B to 4 MiB against each other side. Large ones get fewer rounds."""
    return {
        other: bench.compare(TCP, other, f"-p {pattern} -b 8 -e 32K -f 4", rounds)
        + bench.compare(TCP, other, f"-p {pattern} -b 128K -e 4M -f 2", rounds // 2)
        for other in OTHERS
    }


def curves_of(results: dict[str, list[Result]], key: str) -> plots.Curves:
    """The machine's pace drifts between runs, so the others are drawn by their ratio to Weft."""
    ours = {row["size_bytes"]: row[key] for row in results["raw"]}
    curves = {"Weft": ours}
    for other, rows in results.items():
        power = -1 if key == "time_us" else 1
        curves[OTHERS[other]] = {
            row["size_bytes"]: ours[row["size_bytes"]] * row["time_ratio"]["median"] ** power
            for row in rows
        }
    return curves


def streaming(bench: Bench) -> Iterator[Line]:
    """Streams on tcp with default settings, and the bandwidth plot."""
    results = sweep(bench, "stream", 48)
    for other, least_size, target in (
        ("peer", 8, Target(0.95)),
        ("raw", 128 << 10, Target(0.95)),
        ("raw-write", 128 << 10, Target()),
    ):
        rows = [row for row in results[other] if row["size_bytes"] >= least_size]
        if rows:
            worst = max(rows, key=lambda row: row["time_ratio"]["median"])
            measure = f"Streaming, {plots.size_label(least_size)} to 4 MiB, against {OTHERS[other]}"
            measure += f": the worst size, {plots.size_label(worst['size_bytes'])}"
            yield ratio_line(measure, TCP, worst, bandwidth, target)
    curves = curves_of(results, "busbw_gb_s")
    plots.draw(bench.plot_folder / "bandwidth.svg", "Streaming on tcp", "GB/s", curves, False)


def latency_plot(bench: Bench) -> Iterator[Line]:
    """The latency plot; no lines."""
    curves = curves_of(sweep(bench, "pingpong", 16), "time_us")
    plots.draw(bench.plot_folder / "latency.svg", "Ping-pong on tcp", "one way, µs", curves, True)
    yield from ()


def require_rails(bench: Bench, rails: int) -> None:
    if bench.tool.rails() != rails:
        raise BenchError(f"the device has {bench.tool.rails()} rails, not {rails}")


def paced(*speeds: float) -> Fabric:
    return P5.using("WEFT_SIM_GBPS=" + ",".join(f"{RAIL_GBPS * speed:g}" for speed in speeds))


def rails(bench: Bench) -> Iterator[Line]:
    """How much of even and uneven rails a stream fills."""
    options = "-p stream -b 1M -e 1M -n 32"
    for name, speeds, least in (
        ("even rails", (1, 1, 1, 1), 97),
        ("one rail at a quarter speed", (1, 1, 1, 0.25), 85),
    ):
        fabric = paced(*speeds)
        (result,) = bench.compare(fabric, "peer", options, 8) or bench.tool.run(fabric, options)
        require_rails(bench, 4)
        share = 100 * result["busbw_gb_s"] * 8 / (RAIL_GBPS * sum(speeds))
        other = bandwidth(result["vs"]) if bench.peer else ""
        measure = f"1 MiB stream, {name}"
        yield Line(measure, P5, bandwidth(result), other, share, "% of the rails", Target(least))


def registration(bench: Bench) -> Iterator[Line]:
    """A hit in the registration cache. A round is long enough to reach most regions."""
    for result in bench.compare(NULL, "peer", "-p register --ranks 1 -n 20000", 12):
        measure = "regMr and deregMr, a hit among 10,000, against the peer"
        yield ratio_line(measure, NULL, result, microseconds, Target(50))


def connections(bench: Bench) -> Iterator[Line]:
    """Time and memory for a further connection."""
    options = "-p connect -n 200"
    (result,) = bench.compare(NULL, "peer", options, 12) or bench.tool.run(NULL, options)
    other = ""
    if bench.peer:
        measure = "A further connection, against the peer"
        yield ratio_line(measure, NULL, result, microseconds, Target(high=0.5), False)
        other = f"{result['vs']['bytes_per_comm'] / 1024:.1f} KiB"
    kib = result["bytes_per_comm"] / 1024
    yield Line("Memory per comm", NULL, f"{kib:.1f} KiB", other, kib, " KiB", Target(high=64))


def median_of(results: list[Result], key: str) -> float:
    return median(float(result[key]) for result in results)


def paired_ratio(first: list[Result], second: list[Result], key: str) -> float:
    """The median over neighbouring runs, since the machine's pace drifts."""
    return median(float(a[key]) / float(b[key]) for a, b in zip(first, second, strict=True))


def threads(bench: Bench) -> Iterator[Line]:
    """Two proxy threads on one device. Each drives both ends of its comm, so two CPUs suffice."""
    runs = bench.in_turn(NULL, *(f"-p stream -e 8 --ranks 1 -t {n} --seconds 0.2" for n in (2, 1)))
    two, one = ({"rate_per_s": median_of(results, "rate_per_s")} for results in runs)
    gain = paired_ratio(runs[0], runs[1], "rate_per_s")
    measure = "Two proxy threads on one device, against one"
    yield Line(measure, NULL, rate(two), rate(one), gain, "× the speed", Target(1.6))


def scaling(bench: Bench) -> Iterator[Line]:
    """From 100 comms to 1,000. Flat is taken to mean within a quarter."""
    flat = Target(high=1.25)
    streams = bench.in_turn(
        NULL, *(f"-p stream -e 8 --comms {n} --seconds 0.2" for n in (1000, 100))
    )
    connects = bench.in_turn(NULL, *(f"-p connect -n {n}" for n in (1000, 100)))
    for result in streams[0] + streams[1]:
        result["message_us"] = 1e6 / result["rate_per_s"]
    for measure, runs, key, scale, unit in (
        ("Time per message", streams, "message_us", 1, "µs"),
        ("Set-up time per connection", connects, "time_us", 1, "µs"),
        ("Memory per comm", connects, "bytes_per_comm", 1024, "KiB"),
    ):
        measure += " with 1,000 comms, against 100"
        many, few = (f"{median_of(results, key) / scale:.3g} {unit}" for results in runs)
        yield Line(measure, NULL, many, few, paired_ratio(runs[0], runs[1], key), "×", flat)


def counters(bench: Bench) -> Iterator[Line]:
    """What the counters cost."""
    options = "-p stream -e 8 --ranks 1 --env OFI_NCCL_STATS=1 --vs-env OFI_NCCL_STATS=0"
    for result in bench.compare(NULL, "self", options, 192):
        measure = "Message rate with counters, against without"
        yield ratio_line(measure, NULL, result, rate, Target(0.98))


def failover(bench: Bench) -> Iterator[Line]:
    """The stall when a rail fails, the pace without it, and the cost while nothing fails."""
    even = paced(1, 1, 1, 1)
    kill = "WEFT_SIM_FAULTS=kill:1@100ms"

    def require_failure() -> None:
        if "WARN" not in bench.tool.last_errors:
            raise BenchError("the plugin never noticed the dead rail")

    gaps = []
    for _ in range(max(1, round(5 * bench.effort))):
        options = f"-p stream -b 256K -e 256K -w 0 --seconds 0.5 --gaps --env {FAILOVER}"
        (result,) = bench.tool.run(even.using(kill, "NCCL_DEBUG=WARN"), options)
        require_failure()
        gaps.append(result["longest_gap_us"] / 1000)
    measure = f"Stall after a reported rail error, the worst of {len(gaps)}"
    yield Line(measure, P5, f"{max(gaps):.3g} ms", "", max(gaps), " ms", Target(high=100))

    stream = f"-p stream -b 1M -e 1M -n 32 --env {FAILOVER}"
    options = f"{stream} -w 96 --env {kill} --vs-env {FAILOVER}"
    for result in bench.compare(even.using("NCCL_DEBUG=WARN"), "self", options, 8):
        require_failure()
        measure = "1 MiB stream on 3 of 4 rails, against all 4"
        yield ratio_line(measure, P5, result, bandwidth, Target(0.70))
    for result in bench.compare(even, "self", stream, 8):
        measure = "1 MiB stream with failover on, against off"
        yield ratio_line(measure, P5, result, bandwidth, Target(0.95))
    for result in bench.compare(NULL_4_RAILS, "self", f"-p stream -e 8 --env {FAILOVER}", 48):
        measure = "Message rate, 8 B, with failover on, against off"
        yield ratio_line(measure, NULL_4_RAILS, result, rate, Target(0.95))


ROWS: dict[str, Callable[[Bench], Iterator[Line]]] = {
    "control": control,
    "instructions": instruction_counts,
    "rate": message_rate,
    "latency": latency,
    "streaming": streaming,
    "latency-plot": latency_plot,
    "rails": rails,
    "register": registration,
    "connect": connections,
    "threads": threads,
    "scaling": scaling,
    "counters": counters,
    "failover": failover,
}

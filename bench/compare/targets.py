"""What is compared with what, and how it has to come out."""

import operator
import statistics
from dataclasses import dataclass, replace
from typing import Literal

from .record import ASYNC, BEST, CACHING, DEVMEM, EAGER, EXPANDABLE, GRAPH, NATIVE, NVCOMP, RMM, SECONDS, TORCH, Record

# speed is the peer's time over devmem's, and cost the inverse. excess is devmem's figure
# less the peer's, and alone judges devmem's figure itself, whatever stands beside it.
Kind = Literal["speed", "cost", "excess", "alone"]
HOLDS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Source:
    contender: str
    name: str
    metric: str = SECONDS


@dataclass(frozen=True)
class Row:
    own: Source
    peer: Source | None = None
    kind: Kind = "alone"
    relation: str = ""  # a key of HOLDS, or empty where there is no target
    bound: float = 0
    note: str = ""

    @property
    def label(self) -> str:
        return f"{self.own.name}, {self.note}" if self.note else self.own.name


def beside(name: str, kind: Kind, relation: str, bound: float) -> Row:
    return Row(Source(DEVMEM, name), Source(NATIVE, name), kind, relation, bound)


def rows_of(name: str) -> list[Row]:
    """Returns the rows that one of memctl's measurements has in the table."""
    group, case = name.split("/")
    own = Source(DEVMEM, name)

    def figure(metric: str) -> Source:
        return Source(DEVMEM, name, metric)

    if group == "call":
        note = "" if case == "launch" else "to a launch"
        return [
            Row(own, Source(NATIVE, "call/launch"), "cost", "<=", 0.1, note),
            Row(figure("heap_allocs_per_op"), None, "alone", "<=", 0, "heap allocations"),
        ]
    if name in ("launch/one-stream", "launch/four-streams"):
        return [beside(name, "speed", ">=", 0.85)]
    if name == "launch/sync":
        return [beside(name, "cost", "<=", 1.05)]
    if name == "launch/sync-after-silence":
        return [beside(name, "excess", "<=", 100e-6)]
    if name == "launch/step":
        return [
            beside(name, "cost", "<=", 0.33),
            Row(own, Source(GRAPH, name), "cost", note="to a hand-written graph"),
            Row(own, Source(EAGER, name), "cost", note="to PyTorch"),
        ]
    if name == "launch/never-repeating":
        return [beside(name, "cost", "<=", 1.05)]
    if name == "graph/replay":
        return [beside(name, "cost", "<=", 1.1)]
    if name == "idle/cpu":
        return [Row(figure("cpu_cores"), None, "alone", "<", 0.01)]
    if name == "wait/goroutines":
        return [
            Row(figure("threads_during"), figure("threads_before"), "excess", "<=", 50, "threads during, before"),
            Row(figure("wake_seconds"), note="first to last awake"),
        ]
    if group == "pinned":
        return [beside(name, "speed", ">=", 0.9 if case.endswith("-1MiB") else 0.98)]
    if group == "scatter":
        return [beside(name, "speed", ">=", 3)]
    if group == "slice" and case.endswith("GiB"):
        return [
            beside(name, "speed", ">=", 3 if case.startswith("up") else 2),
            Row(own, Source(NATIVE, f"pinned/{case}"), "speed", ">=", 0.9 if case.startswith("up") else 0.65, "to pinned"),
        ]
    if name == "slice/up-4KiB":
        return [beside(name, "cost", "<=", 1.15)]
    if group == "pin":
        return [beside(name, "cost", "<=", 0.75)]
    if group == "slice":
        return [beside(name, "cost", "<=", 1.3) if case.endswith("KiB") else beside(name, "cost", "<", 1)]
    if group == "file":
        to_pinned = Row(figure("bytes_per_second"), figure("link_bytes_per_second"), "speed", ">=", 0.85, "to pinned")
        return [Row(own, Source(TORCH, name), "speed", ">=", 3), *([to_pinned] if case == "sharded" else [])]
    if group == "growth":
        if not name.endswith("-10x"):
            return []
        tenth, heap = name.removesuffix("10x") + "1x", figure("heap_bytes_per_op")
        return [
            Row(own, replace(own, name=tenth), "cost", "<=", 2, "time, to 1x"),
            Row(heap, replace(heap, name=tenth), "cost", "<=", 2, "heap, to 1x"),
        ]
    if group == "alloc" and case != "free":
        return alloc_rows(figure(BEST), case)
    if group == "fit":
        reserved, refusals = figure("reserved_over_live"), figure("refusals")
        rows = [Row(reserved, replace(reserved, contender=c), note="reserved over live") for c in (CACHING, EXPANDABLE)]
        if case.endswith("-limited"):
            rows += [Row(refusals, replace(refusals, contender=c), "alone", "<=", 0, "refusals") for c in (CACHING, EXPANDABLE)]
        return rows
    if group == "codec" and case in LEAST_RATIOS:
        return codec_rows(own, case)
    if name in ("park/plain", "park/sealed"):
        relation = ">=" if case == "plain" else ""
        restore = Row(figure("bytes_per_second"), figure("link_bytes_per_second"), "speed", relation, 1.3, "restore, to pinned")
        return [restore, Row(figure("park_bytes_per_second"), note="park")]
    if group == "sleep":
        most = 0.8 if case == "packed" else 1.15
        return [
            Row(figure("bytes_per_second"), figure("link_bytes_per_second"), "speed", ">=", 1 / most, "wake, to pinned"),
            Row(figure("sleep_seconds"), None, "alone", "<", 0.05, "slowest later sleep"),
            Row(figure("first_sleep_seconds"), note="first sleep"),
        ]
    if group == "peer":
        relation = ">=" if case == "direct" else ""
        return [Row(figure("bytes_per_second"), figure("plain_bytes_per_second"), "speed", relation, 0.9, "to one device")]
    if group == "resize":
        return [
            Row(own, None, "alone", "<" if case == "grow" else "", 200e-6),
            Row(figure("stalls"), None, "alone", "<=", 0, "stalls"),
            Row(figure("pause_seconds"), note="the kernel's longest pause"),
        ]
    if group == "saxpy":
        return [
            Row(
                figure("bytes_per_second"), figure("plain_bytes_per_second"), "speed", ">=" if case == "5-percent" else "", 1.6, "to plain"
            ),
            Row(figure("probe_gain"), note="gain by Probe"),
        ]
    if group == "recovery":
        return recovery_rows(own, case)
    return [Row(own)]


def recovery_rows(own: Source, case: str) -> list[Row]:
    def row(metric: str, note: str, bounds: dict[str, float]) -> Row:
        return Row(replace(own, metric=metric), None, "alone", "<" if case in bounds else "", bounds.get(case, 0), note)

    rows = [
        row("loss_seconds", "to the loss", {"warm": 0.25, "cold": 0.25}),
        row(SECONDS, "to the next kernel", {"warm": 0.005, "cold": 0.45, "stray-write": 1, "kill": 1, "hang": 1}),
        row("replay_seconds", "to the first replay", {"warm": 0.02}),
    ]
    if case == "hang":
        rows.append(row("waited_seconds", "for the old plugin to die", {}))
    return rows


def alloc_rows(best: Source, case: str) -> list[Row]:
    if case == "large":
        return [Row(best, replace(best, contender=c), "speed", ">=", 3) for c in (CACHING, EXPANDABLE, ASYNC, RMM)]
    rows = [] if case.endswith("-floor") else [Row(best, replace(best, contender=CACHING), "speed")]
    if case.startswith("many"):
        few = replace(best, name=best.name.replace("many", "few"))
        rows.append(Row(best, few, "cost", "<=" if case == "many" else "", 1.5, "to few"))
    return rows


LEAST_RATIOS = {"weights": 1.4, "activations": 2.2, "tokens": 1.95, "zeros": 400}


def codec_rows(own: Source, case: str) -> list[Row]:
    def pair(metric: str) -> tuple[Source, Source]:
        return Source(DEVMEM, own.name, metric), Source(NVCOMP, own.name, metric)

    relation = "" if case == "zeros" else ">="
    return [
        Row(*pair("compression_ratio"), "alone", ">=", LEAST_RATIOS[case], "ratio"),
        Row(*pair("pack_bytes_per_second"), "speed", relation, 1, "pack"),
        Row(*pair("unpack_bytes_per_second"), "speed", relation, 1, "unpack"),
    ]


class MissingError(Exception):
    """A figure that a round lacks, and why."""


@dataclass(frozen=True)
class Outcome:
    row: Row
    own: float | None = None
    peer: float | None = None
    value: float | None = None  # what the bound applies to
    problem: str = ""

    @property
    def met(self) -> bool:
        if self.value is None:
            return False
        return not self.row.relation or bool(HOLDS[self.row.relation](self.value, self.row.bound))


def samples(record: Record, source: Source) -> list[float]:
    """Returns a figure from each round, all of which must have it."""
    values = []
    for results in record["rounds"]:
        found = [r for r in results.get(source.contender, []) if r["name"] == source.name]
        if not found:
            raise MissingError(f"{source.contender} has no result for {source.name}")
        if found[0]["status"] != "pass":
            raise MissingError(f"{source.contender}, {source.name}: {found[0]['status']}: {found[0]['detail']}")
        values.append(found[0]["figures"][source.metric])
    return values


def judge(record: Record, row: Row) -> Outcome:
    own = None
    try:
        own = statistics.median(samples(record, row.own))
        if row.peer is None:
            return Outcome(row, own, None, own)
        peer = statistics.median(samples(record, row.peer))
    except MissingError as e:
        return Outcome(row, own, problem=str(e))
    if row.kind == "alone":
        return Outcome(row, own, peer, own)
    if row.kind == "excess":
        return Outcome(row, own, peer, own - peer)
    if row.own.metric.endswith("_per_second"):
        return Outcome(row, own, peer, own / peer)
    if row.own.metric == "heap_bytes_per_op":  # of which there may be none
        return Outcome(row, own, peer, max(own, 1) / max(peer, 1))
    return Outcome(row, own, peer, peer / own if row.kind == "speed" else own / peer)

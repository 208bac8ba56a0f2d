"""The outcomes as text."""

import math

from .record import DEVMEM, SECONDS, Record, Result
from .targets import Outcome, Source, samples


def plain(text: str) -> str:
    """Escapes what a terminal would act on, and what XML forbids."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def digits(x: float) -> str:
    if x == int(x):
        return f"{x:,.0f}"
    return f"{x:,.{max(2 - math.floor(math.log10(abs(x))), 0)}f}"


def amount(metric: str, x: float) -> str:
    if "seconds" in metric:
        unit, factor = next(((u, f) for u, f in (("s", 1), ("ms", 1e3), ("us", 1e6)) if abs(x) * f >= 0.9995), ("ns", 1e9))
        return f"{digits(round(x * factor, 6))} {unit}"
    if metric.endswith("bytes_per_second"):
        return f"{digits(x / 1e9)} GB/s"
    if metric in ("compression_ratio", "reserved_over_live"):
        return f"{x:.3f}"
    if metric == "cpu_cores":
        return f"{digits(100 * x)}%"
    return digits(x) + (" B" if "bytes" in metric else "")


def first_result(record: Record, source: Source) -> Result:
    return next(r for r in record["rounds"][0][source.contender] if r["name"] == source.name)


def figure(record: Record, source: Source | None, median: float | None) -> str:
    """Writes a figure, as a bandwidth if it is the time of a large transfer, and its range over the rounds."""
    if source is None or median is None:
        return ""
    size = first_result(record, source)["work"]["bytes_per_op"]
    large = source.metric == SECONDS and size >= 1 << 20 and not source.name.startswith(("recovery/", "resize/"))
    ways = 2 if "/both-" in source.name or "/bytes-" in source.name else 1

    def text(x: float) -> str:
        return f"{digits(size * ways / x / 1e9)} GB/s" if large else amount(source.metric, x)

    values = sorted(samples(record, source), reverse=large)
    if len(values) == 1:
        return text(median)
    low, high = text(values[0]), text(values[-1])
    unit = " " + high.partition(" ")[2]
    return f"{text(median)} [{low.removesuffix(unit)} to {high}]"


def cells(record: Record, o: Outcome) -> list[str]:
    row = o.row
    if row.kind in ("speed", "cost"):
        value, bound = f"{row.kind} {o.value or 0:.3f}", f"{row.bound:g}"
    else:
        value, bound = amount(row.own.metric, o.value or 0), amount(row.own.metric, row.bound)
        value = "" if row.kind == "alone" else value if value.startswith("-") else "+" + value
    peer = figure(record, row.peer, o.peer)
    if peer and row.peer and row.peer.contender != DEVMEM:
        peer += f" ({row.peer.contender} {first_result(record, row.peer)['detail']}".rstrip() + ")"
    verdict = f"FAILED: {o.problem}" if o.problem else "" if not row.relation else "met" if o.met else "MISSED"
    target = f"{row.relation} {bound}" if row.relation else ""
    return [row.label, figure(record, row.own, o.own), peer, "" if o.problem else value, target, verdict]


def heading(record: Record) -> str:
    place = "in process" if record["in_process"] else "through the plugin"
    parts = [record["device"], record["driver"], f"{record['cores']} cores", place, "checking on" if record["checked"] else ""]
    return plain(", ".join(filter(None, parts)))


def table(record: Record, outcomes: list[Outcome]) -> str:
    rows = [["", "devmem", "peer", "ratio", "target", ""]] + [[plain(c) for c in cells(record, o)] for o in outcomes]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    judged, rounds = [o for o in outcomes if o.row.relation], len(record["rounds"])
    title = heading(record) + (f"; medians and ranges of {rounds} rounds" if rounds > 1 else "")
    key = "speed is the peer's time over devmem's, and cost the inverse"
    return "\n".join([title, "", *lines, "", f"{sum(o.met for o in judged)} of {len(judged)} targets met; {key}"])

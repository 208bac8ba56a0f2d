"""Finds the keeper's entry for a model, and maps it."""

import hashlib
import mmap
import os
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import _cuda
from ._errors import Error, NotKeptError
from ._tensor import Tensor
from ._wire import Connection, Message

# A simulated device's UUID is this, and then its index in hexadecimal.
SIMULATED = "6465766d-656d-2d73-696d-"

INDEX = ".safetensors.index.json"
USUAL_NAMES = ["model.safetensors", f"model{INDEX}", f"diffusion_pytorch_model{INDEX}", "diffusion_pytorch_model.safetensors"]

CHECKSUM_CHUNK = 16 << 20

# Whether a file has a checksum, by its identity and that checksum. One call reads a file once, however many entries name it.
Checked = dict[tuple[tuple[int, ...], str], bool]


class SimulatedMapping(mmap.mmap):
    """A segment of a simulated device, which is the host's shared memory."""

    lease: Connection


def attach(
    socket: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    device: int | None = None,
    rank: int | None = None,
    id: str | None = None,
) -> dict[str, Tensor]:
    """Returns by name the tensors that the keeper at `socket` has for the model at `path`.

    The path is a model's file or folder, as for Go's `weights.Load`. Each file must be as it was when it was
    loaded, and only those on no local disk are read to check that. If a host is still loading them, this waits for it.

    `rank` asks for the slices of that rank, and not for whole tensors. If that leaves several entries, `device`
    chooses by the device's index in this process, and `id` by what `memctl keep list` shows.

    The memory stays mapped, and in use to the keeper, until the last tensor and array of it is collected.
    """
    socket, model = os.fspath(socket), Path(path)
    checked: Checked = {}
    while (entry := _choose(_list(socket), model, device, rank, id, checked))["loading"]:
        time.sleep(0.05)

    lease = Connection(socket)
    with lease.ask(op="attach", id=entry["id"]) as (answer, descriptors):
        segments = [_map(entry["device"], fd, size, lease) for fd, size in zip(descriptors, entry["segments"], strict=True)]
    return {
        t["name"]: Tensor(t["name"], t["type"], tuple(t["shape"]), t["size"], segments[t["segment"]], t["offset"])
        for t in sorted(answer["tensors"], key=lambda t: t["name"])
    }


def _list(socket: str) -> list[Message]:
    with Connection(socket).ask(op="list") as (answer, _):
        return list(answer.get("entries", []))


def _choose(entries: list[Message], model: Path, device: int | None, rank: int | None, id: str | None, checked: Checked) -> Message:
    model.stat()  # a path that is not there has its own error
    current = [e for e in entries if _is_current(e["files"], model, checked)]
    if not current:
        raise NotKeptError(f"the keeper has nothing for {str(model)!r}: no host has loaded it, or its files have changed since")
    chosen = [
        e
        for e in current
        if id in (None, e["id"])
        and (e.get("ranks", []) == ([] if rank is None else [rank]) or (id is not None and rank is None))
        and (index := _index_of(e["device"])) is not None
        and device in (None, index)
    ]
    if len(chosen) == 1:
        return chosen[0]
    if chosen:
        raise Error(f"the keeper has {len(chosen)} entries for {str(model)!r}, so choose by device or id: {_describe(chosen)}")
    raise NotKeptError(f"the keeper has {str(model)!r}, but not with device={device}, rank={rank} and id={id}: {_describe(current)}")


def _describe(entries: list[Message]) -> str:
    def describe(e: Message) -> str:
        index = _index_of(e["device"])
        where = f"device {index}" if index is not None else f"GPU {e['device']}, which this process cannot see"
        ranks = f" for ranks {e['ranks']}" if "ranks" in e else ""
        return f"id {e['id']} has {e['tensors']} tensors{ranks} on {where}"

    return "; ".join(map(describe, entries))


def _is_current(files: list[Message], model: Path, checked: Checked) -> bool:
    """Reports whether a path leads to an entry's files, all of them unchanged."""
    if model.is_dir():
        folder = _snapshot(model)
        return all(_is(f, folder / f["name"], checked) for f in files) and _stands_for(folder, [f["name"] for f in files])
    # Any split stands for a whole GGUF model, and a shard only for itself.
    named = files if files[0]["name"].lower().endswith(".gguf") else files[:1]
    given = next((f for f in named if _is(f, model, checked)), None)
    return given is not None and all(f is given or _is(f, model.parent / f["name"], checked) for f in files)


def _stands_for(folder: Path, names: list[str]) -> bool:
    """Reports whether some files are the model that Go finds in their folder: the first of a usual name, or the only one."""
    present = {path.name for path in folder.glob("[!.]*")}
    if usual := [name for name in USUAL_NAMES if name in present]:
        return names[0] == usual[0]
    return {name for name in present if name.lower().endswith((".safetensors", INDEX, ".gguf"))} <= set(names)


def _is(file: Message, path: Path, checked: Checked) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening makes a network file system fetch its times
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        now = os.fstat(fd)
        was = file["device"], file["inode"], file["size"], file["modified"], file["changed"]
        if was != (now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns):
            return False
        if "checksum" not in file:
            return True
        if (key := (was, file["checksum"])) not in checked:
            checked[key] = file["checksum"] == _checksum(fd, now.st_size)
        return checked[key]
    finally:
        os.close(fd)


def _checksum(fd: int, size: int) -> str:
    """Returns what Go's weights package does: the SHA-256 of the chunks' CRC-32s."""

    def crc(offset: int) -> bytes:
        value, end = 0, min(offset + CHECKSUM_CHUNK, size)
        while offset < end and (data := os.pread(fd, end - offset, offset)):  # a network file system may give less
            value, offset = zlib.crc32(data, value), offset + len(data)
        return value.to_bytes(4, "big")

    with ThreadPoolExecutor(8) as readers:
        return hashlib.sha256(b"".join(readers.map(crc, range(0, size, CHECKSUM_CHUNK)))).hexdigest()


def _snapshot(folder: Path) -> Path:
    """Takes a model's folder in Hugging Face's cache to that of its main branch or only revision."""
    if not (folder / "blobs").is_dir():
        return folder
    if (main := folder / "refs" / "main").is_file():
        return folder / "snapshots" / main.read_text().strip()
    revisions = list(folder.glob("snapshots/[!.]*"))
    return revisions[0] if len(revisions) == 1 else folder


def _index_of(uuid: str) -> int | None:
    if uuid.startswith(SIMULATED):
        return int(uuid.removeprefix(SIMULATED), 16)
    return _cuda.indexes().get(uuid)


def _map(uuid: str, fd: int, size: int, lease: Connection) -> SimulatedMapping | _cuda.Mapping:
    if not uuid.startswith(SIMULATED):
        return _cuda.Mapping(_cuda.indexes()[uuid], fd, size, lease)
    mapping = SimulatedMapping(fd, size, access=mmap.ACCESS_READ)
    mapping.lease = lease
    return mapping

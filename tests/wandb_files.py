"""Reading back what the W&B client wrote in offline mode."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, FILE_HEADER = 32_768, 7
CHUNK_HEADER = struct.Struct("<IHB")  # checksum, length, kind
ENDS_A_RECORD = (1, 4)  # a whole record, or the last chunk of one


@dataclass
class OfflineRun:
    folder: Path  # its media are under files/
    id: str = ""
    group: str = ""
    job_type: str = ""
    project: str = ""
    entity: str = ""
    sweep: str = ""
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # a dictionary for each `log`; nested keys are joined with dots
    summary: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)  # the file names in each, by its name


def offline_runs(directory):
    """The runs that were logged from a run directory, oldest first."""
    return [read(file) for file in sorted(Path(directory).glob("wandb/offline-run-*/*.wandb"))]


def read(file):
    run = OfflineRun(file.parent)
    for record in records(file.read_bytes()):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            run.id, run.group, run.job_type = record.run.run_id, record.run.run_group, record.run.job_type
            run.project, run.entity, run.sweep = record.run.project, record.run.entity, record.run.sweep_id
            run.config |= values(record.run.config.update)
        elif kind == "history":
            run.history.append(values(record.history.item))
        elif kind == "summary":
            run.summary |= values(record.summary.update)
        elif kind == "artifact":
            run.artifacts[record.artifact.name] = sorted(entry.path for entry in record.artifact.manifest.contents)
    return run


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def records(data):
    """The file is a LevelDB log: records cut into chunks, none of which crosses a block."""
    position, parts = FILE_HEADER, b""
    while position + CHUNK_HEADER.size <= len(data):
        if (room := BLOCK - position % BLOCK) < CHUNK_HEADER.size:
            position += room
            continue
        _, length, kind = CHUNK_HEADER.unpack_from(data, position)
        position += CHUNK_HEADER.size + length
        parts += data[position - length : position]
        if kind in ENDS_A_RECORD:
            yield Record.FromString(parts)
            parts = b""

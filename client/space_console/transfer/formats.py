"""What a file's name says about its format and compression."""

from pathlib import PurePath
from typing import Literal

import click

from space_console.common import Failure

Compression = Literal["gz", "bz2", "xz", "zst"]

SEPARATORS = {"csv": ",", "tsv": "\t"}
_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
_COMPRESSIONS: dict[str, Compression] = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst"}
_FOREIGN = frozenset({
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".parquet", ".feather", ".arrow", ".avro", ".orc", ".h5",
    ".pkl", ".pickle", ".db", ".sqlite", ".sqlite3", ".sql", ".xml", ".html", ".htm", ".yaml", ".yml", ".toml", ".md",
    ".psv", ".pdf", ".docx", ".zip", ".7z", ".rar", ".tar", ".tgz", ".lz4", ".br", ".backup",
})  # fmt: skip

format_option = click.option(
    "--format", type=click.Choice(["csv", "tsv", "jsonl", "json"]), help="By default, from the file's name."
)


def compression_of(path: str) -> Compression | None:
    return _COMPRESSIONS.get(PurePath(path).suffix.lower())


def format_of(path: str) -> str | None:
    """The format that a file's name implies, if any. Fails for the name of an unsupported format."""
    suffix = PurePath(PurePath(path).stem if compression_of(path) else path).suffix.lower()
    if suffix in _FOREIGN:
        raise Failure(
            f"{suffix} files are not supported; use .csv, .tsv, .jsonl or .json. "
            "If the name is misleading, give --format"
        )
    return _FORMATS.get(suffix)

"""`space import` and `space export`.

An import reads its file twice, a chunk at a time: once to check it and infer what is not declared, once to store it.
`lines` decodes the file, `csv_file` and `jsonl_file` make entries of it, `cells` gives text a type, and `inference`
chooses that type. `marks` is what an exported CSV file says beyond its values.
"""

from pathlib import PurePath


def format_of(path: str) -> str:
    return "jsonl" if PurePath(path).suffix.lower() in (".jsonl", ".ndjson", ".json") else "csv"

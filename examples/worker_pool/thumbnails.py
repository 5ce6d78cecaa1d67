"""The entry and its handler, in a module that the worker processes can import."""

import os
from dataclasses import dataclass

from space_client import entry


@entry(name="DemoPicture", id="name")
@dataclass
class Picture:
    name: str


def make_thumbnail(picture: Picture) -> str:
    if picture.name == "corrupt.png":
        os._exit(1)  # As a crash in an image library would.
    return f"small-{picture.name} by process {os.getpid()}"

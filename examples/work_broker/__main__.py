"""Run with `python -m examples.work_broker`. One reader leaves halfway, and the others take over its colours."""

from dataclasses import dataclass

from space_client import connect, entry

COLOURS = ("red", "green", "blue")


@entry(group="colour")
@dataclass
class ShapeCircle:
    colour: str
    step: int


@entry(group="colour")
@dataclass
class ShapeSquare:
    colour: str
    step: int


def main() -> None:
    with connect("memory:") as space:
        readers = {name: space.subscribe("Shape*", member=name, depth=10) for name in ("left", "middle", "right")}
        for step in range(4):
            if step == 2:
                readers.pop("right").close()
                print("right has left")
            space.write_many(shape(colour, step) for shape in (ShapeCircle, ShapeSquare) for colour in COLOURS)
            for name, claims in readers.items():
                while claim := claims.poll():
                    with claim as shape:
                        print(f"{name}: {claim.type} {shape['colour']} step:{shape['step']}")


if __name__ == "__main__":
    main()

"""`python -m examples.worker_pool`: three processes share a rate, and one picture kills whichever takes it."""

import click

from examples.local_server import address_option, example_space
from examples.worker_pool.thumbnails import Picture, make_thumbnail
from space_client import JobFailed


@click.command()
@address_option
def main(address: str | None) -> None:
    """Makes thumbnails in a pool of three processes, at most 50 a second between them."""
    names = [f"{number}.png" for number in range(12)]
    names.insert(3, "corrupt.png")
    with example_space(address) as space:
        space.regulate(Picture, rate=50, max_attempts=1)
        with space.pool(Picture, make_thumbnail, processes=3):
            futures = {name: space.submit(Picture(name), returns=str) for name in names}
            for name, future in futures.items():
                try:
                    click.echo(f"{name}: {future.result(timeout=60)}")
                except JobFailed as failure:
                    click.echo(f"{name}: {failure}")


if __name__ == "__main__":
    main()

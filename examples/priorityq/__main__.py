"""`python -m examples.priorityq`: runs a master and its workers, as threads that share one connection."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import click

from examples.local_server import address_option, example_space
from examples.priorityq.orders import PRIORITIES, Order, master, worker


def parse_bands(text: str, default_workers: int) -> list[range]:
    """Returns a band of priorities for each worker."""
    bands = []
    for part in text.split(","):
        match = re.fullmatch(r"([1-9])(?:-([1-9]))?(?::([1-9][0-9]{0,2}))?", part.strip())
        if not match or not (band := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise click.BadParameter(f"{part!r} is not LOW-HIGH:WORKERS with priorities 1 to 9.", param_hint="--bands")
        bands += [band] * int(match[3] or default_workers)
    if unserved := [str(priority) for priority in PRIORITIES if not any(priority in band for band in bands)]:
        raise click.BadParameter(f"no worker would take priority {', '.join(unserved)}.", param_hint="--bands")
    return bands


@click.command()
@click.option("--orders", type=click.IntRange(0), default=100, show_default=True, help="How many the master writes.")
@click.option("--workers", type=click.IntRange(1, 999), default=2, show_default=True, help="In a band without a count.")
@click.option("--bands", default="1-9", show_default=True, help="Workers for each band, such as 1-3:3,4-6:2,7-9:1.")
@address_option
def main(orders: int, workers: int, bands: str, address: str | None) -> None:
    """A master writes orders with random priorities from 1 to 9, and workers take the most urgent first."""
    assigned = parse_bands(bands, workers)
    all_written = threading.Event()
    with ThreadPoolExecutor(len(assigned)) as threads, example_space(address) as space:
        running = [
            threads.submit(worker, space, f"Worker {number} (band {band[0]}-{band[-1]})", band, all_written)
            for number, band in enumerate(assigned)
        ]
        try:
            master(space, orders)
        finally:
            all_written.set()
        taken = sum(future.result() for future in running)
        click.echo(f"{taken} orders taken by {len(assigned)} workers; {space.count(Order)} left.")


if __name__ == "__main__":
    main()

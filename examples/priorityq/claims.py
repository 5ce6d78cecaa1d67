"""`python -m examples.priorityq.claims`: workers claim their orders, so killing one in mid-order loses nothing."""

import multiprocessing
import time
from dataclasses import dataclass
from multiprocessing.synchronize import Event

import click

from examples.local_server import address_option, example_space
from examples.priorityq.orders import Order, master
from space_client import connect, entry

PATIENCE_SECONDS = 60


@entry(name="DemoReceipt")
@dataclass
class Receipt:
    """Proof that an order was finished. A receipt has no id, so an order that was finished twice would leave two."""

    order: int


def worker(address: str, name: str, stuck: Event | None = None) -> None:
    """Claims orders for ever. If `stuck` is given, the worker sets it and hangs in its first order."""
    with connect(address) as space:
        most_urgent = space.snapshot(Order, "ORDER BY priority")
        while claim := space.claim(most_urgent, timeout=None):
            with claim as order:
                again = " again" if claim.redelivered else ""
                click.echo(f"{name} claimed order id:{order.id} priority:{order.priority}{again}")
                claim.write(Receipt(order.id))  # Stored in the commit that removes the order, and not before.
                if stuck is not None:
                    stuck.set()
                    time.sleep(PATIENCE_SECONDS)


@click.command()
@click.option("--orders", type=click.IntRange(1), default=20, show_default=True, help="How many the master writes.")
@address_option
def main(orders: int, address: str | None) -> None:
    """One worker process is killed while it holds an order. A few seconds later, another gets that order."""
    spawn = multiprocessing.get_context("spawn")
    stuck = spawn.Event()
    with example_space(address) as space:
        master(space, orders)
        victim = spawn.Process(target=worker, args=(space.address, "Worker 0", stuck), daemon=True)
        survivor = spawn.Process(target=worker, args=(space.address, "Worker 1"), daemon=True)
        victim.start()
        if not stuck.wait(PATIENCE_SECONDS):
            raise click.ClickException("the first worker claimed nothing")
        victim.kill()
        click.echo("Worker 0 was killed.")
        survivor.start()
        receipts: list[Receipt] = []
        while len(receipts) < orders and (more := space.take_many(Receipt, timeout=PATIENCE_SECONDS)):
            receipts += more
        survivor.terminate()
        lost = set(range(orders)) - {receipt.order for receipt in receipts}
        click.echo(f"{len(receipts)} receipts for {orders} orders; {len(lost)} lost.")


if __name__ == "__main__":
    main()

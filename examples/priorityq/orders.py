"""The master and the workers. Priority 1 is the most urgent."""

import random
import threading
import time
from dataclasses import dataclass

import click

from space_client import Space, entry

PRIORITIES = range(1, 10)
BATCH = 1000


@entry(name="DemoOrder", id="id", ordered=["priority"])
@dataclass
class Order:
    id: int
    priority: int
    timestamp: int


def master(space: Space, orders: int) -> None:
    for start in range(0, orders, BATCH):
        now = time.time_ns() // 1_000_000
        space.write_many([Order(id, random.choice(PRIORITIES), now) for id in range(start, min(start + BATCH, orders))])


def worker(space: Space, name: str, band: range, all_written: threading.Event) -> int:
    """Takes the orders of its band until the master has finished and none is left. Gives how many it took."""
    # A range on an ordered field is a priority queue: the lowest priority comes first, and ties in write order.
    most_urgent = space.snapshot(Order, "priority > ? AND priority < ?", band.start - 1, band.stop)
    taken = 0
    while True:
        no_more_to_come = all_written.is_set()
        if order := space.take(most_urgent, timeout=0 if no_more_to_come else 0.5):
            click.echo(f"{name} took order id:{order.id} priority:{order.priority} timestamp:{order.timestamp}")
            taken += 1
        elif no_more_to_come:
            return taken

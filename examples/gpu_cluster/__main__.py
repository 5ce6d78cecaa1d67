"""`python -m examples.gpu_cluster TASKS.csv NODES.csv`: a worker for each shape of node, all with one query."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from examples.gpu_cluster.trace import QOS, Shape, Task, read_shapes, read_tasks
from examples.local_server import address_option, example_space
from space_client import Space

MOST_URGENT_THAT_FITS = """
    cpu_milli <= ? AND memory_mib <= ? AND gpus <= ? AND (gpu_models IS NULL OR gpu_models[*] = ?)
    ORDER BY urgency, created
"""
CSV_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def worker(space: Space, shape: Shape) -> list[Task]:
    query = space.snapshot(Task, MOST_URGENT_THAT_FITS, *shape)
    taken = []
    while task := space.take(query):
        taken.append(task)
    return taken


def describe(shape: Shape) -> str:
    gpus = f"{shape.gpus} x {shape.gpu_model}" if shape.gpus else "no GPU"
    return f"{shape.cpu_milli / 1000:4g} CPUs, {shape.memory_mib / 1024:4.0f} GiB, {gpus}"


@click.command()
@click.argument("tasks_csv", type=CSV_FILE)
@click.argument("nodes_csv", type=CSV_FILE)
@click.option("--verbose", is_flag=True, help="List each worker's tasks, in the order that it took them.")
@address_option
def main(tasks_csv: Path, nodes_csv: Path, verbose: bool, address: str | None) -> None:
    """A master writes the tasks. Each shape of node takes the most urgent task that fits it, oldest first."""
    tasks, shapes = read_tasks(tasks_csv), read_shapes(nodes_csv)
    with ThreadPoolExecutor(len(shapes) or 1) as threads, example_space(address) as space:
        space.clear(Task)  # What an earlier run could not place.
        click.echo(f"The master wrote {space.write_many(tasks):,} tasks for {len(shapes)} node shapes.")
        hauls = list(threads.map(partial(worker, space), shapes))
        left = space.read_many(Task)

    for shape, haul in zip(shapes, hauls):
        click.echo(f"{describe(shape):<36} took {len(haul):,}")
        for task in haul if verbose else ():
            click.echo(f"    {task.name} {QOS[task.urgency]} created {task.created}")
    times_taken = Counter(task.name for haul in hauls for task in haul)
    if repeated := [name for name, times in times_taken.items() if times > 1]:
        raise click.ClickException(f"taken more than once: {', '.join(repeated)}")
    click.echo(f"{len(times_taken):,} tasks taken once each; {len(left):,} left.")
    for task in left:
        click.echo(f"{task.name} is left because no node fits it.")


if __name__ == "__main__":
    main()

"""Routes for subscriptions."""

from space.cluster.client import Client
from space.cluster.fanout import Fanout, routes
from space.cluster.rations import shared_rules
from space.wire.commands import Collect, Subscribe, Unsubscribe
from space.wire.errors import QueryError


@routes(Subscribe)
def subscribe(fanout: Fanout, client: Client, command: Subscribe) -> int:
    selection = fanout.mirror.select(client, command.query)
    homes = fanout.mirror.placement.of_selection(selection)
    if len(homes) > 1 or shared_rules(fanout.mirror, selection):
        raise QueryError(
            f"a subscription cannot be kept across partitions, and {selection.name} is spread over them; "
            "use a pool, or name one routing value in the query"
        )
    return homes[0]


@routes(Collect, Unsubscribe)
def collect(fanout: Fanout, client: Client, command: Collect | Unsubscribe) -> int:
    return command.subscription % fanout.count

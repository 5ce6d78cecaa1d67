"""The unary RPCs of collections: their requests as commands, and their answers as replies."""

from math import inf
from typing import Any, Literal

from space.server.unary import replies
from space.server.unary.requests import UNNUMBERED, Rpc, optional_seconds, timeout
from space.server.unary.values import fill, one_of, plain
from space.wire import collections as cmd
from space.wire import space_pb2 as pb
from space.wire.codec.values import pack, unpack
from space.wire.collections import CollectionKind, checked_score, decode_items, decode_pushed
from space.wire.results import Data, Entries

_KindName = Literal["queue", "stack", "deque", "priority_queue"]


def _about(collection: pb.Collection) -> tuple[int, str, CollectionKind]:
    """The fields that every command starts with."""
    kind = one_of(collection.kind, _KindName, "the collection's kind")
    return UNNUMBERED, collection.name, CollectionKind[kind.upper()]


def _optional(request: Any, name: str) -> Any:
    return getattr(request, name) if request.HasField(name) else None


def _packed(request: Any) -> list[bytes]:
    return [pack(plain(value)) for value in request.values]


def _push(request: pb.PushRequest) -> cmd.Push:
    number, name, kind = _about(request.collection)
    scored = request.scores or kind is CollectionKind.PRIORITY_QUEUE
    return cmd.Push(
        number,
        name,
        kind,
        _packed(request),
        [checked_score(plain(score)) for score in request.scores] if scored else None,
        request.front,
        request.unique,
        one_of(request.only_if, cmd.Condition, "only_if") if request.only_if else None,
        _optional(request, "capacity"),
        request.overflow,
    )


def _between(request: pb.BetweenRequest) -> cmd.Between:
    low, high = plain(request.low), plain(request.high)
    return cmd.Between(
        *_about(request.collection),
        -inf if low is None else checked_score(low),
        inf if high is None else checked_score(high),
    )


def _items_of(rows: list[bytes]) -> list[pb.Item]:
    items = []
    for stored in decode_items(rows):
        items.append(item := pb.Item())
        fill(item.value, stored.value)
        if stored.kind is CollectionKind.PRIORITY_QUEUE:
            fill(item.score, stored.rank)
    return items


def _items(answer: Entries | None) -> pb.Items:
    return pb.Items(items=[] if answer is None else _items_of(answer.rows))


def _pushed(answer: Data) -> pb.Pushed:
    length, added, evicted = decode_pushed(answer.packed)
    return pb.Pushed(length=length, added=added, evicted=_items_of(evicted))


def _indexes(answer: Data) -> pb.Indexes:
    return pb.Indexes(indexes=[-1 if index is None else index for index in unpack(answer.packed)])


COLLECTION_RPCS: dict[str, Rpc] = {
    "Push": Rpc(_push, _pushed),
    "Pop": Rpc(lambda r: cmd.Pop(*_about(r.collection), r.limit or 1, timeout(r), r.back), _items),
    "Length": Rpc(lambda r: cmd.Length(*_about(r)), replies.total),
    "Slice": Rpc(lambda r: cmd.Slice(*_about(r.collection), r.start, _optional(r, "stop")), _items),
    "Between": Rpc(_between, _items),
    "IndexOf": Rpc(lambda r: cmd.IndexOf(*_about(r.collection), _packed(r)), _indexes),
    "Expire": Rpc(lambda r: cmd.Expire(*_about(r.collection), optional_seconds(r, "after")), replies.verdict),
    "TimeLeft": Rpc(lambda r: cmd.TimeLeft(*_about(r)), lambda answer: pb.Lifetime(seconds=unpack(answer.packed))),
    "Destroy": Rpc(lambda r: cmd.Destroy(*_about(r)), replies.total),
}

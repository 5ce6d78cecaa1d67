"""The former names of `sessions/` and `asking.py`, until their last users have switched."""

from space.cluster.router.asking import Pending, failed_with
from space.cluster.router.sessions.conversations import MatchCall as Asking
from space.cluster.router.sessions.conversations import PendingBatch as Tray

__all__ = ["Asking", "Pending", "Tray", "failed_with"]

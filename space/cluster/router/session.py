"""The former names of `sessions/` and `asking.py`, until their last users have switched."""

from space.cluster.router.asking import all_done, answer_of, answers_of
from space.cluster.router.sessions.client import ClientSession as Client
from space.cluster.router.sessions.conversations import first_of

__all__ = ["Client", "all_done", "answer_of", "answers_of", "first_of"]

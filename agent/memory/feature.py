"""A session's memory."""

from agent.feature import Feature


class Memory(Feature):
    pass

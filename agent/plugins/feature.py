"""A session's plugins."""

from agent.feature import Feature


class Plugins(Feature):
    pass

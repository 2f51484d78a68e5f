"""A session's skills."""

from agent.feature import Feature


class Skills(Feature):
    pass

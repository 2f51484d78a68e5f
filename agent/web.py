"""The web and browser toolsets."""

from agent.feature import Feature


class Web(Feature):
    pass

"""For wire formats whose servers differ in which of a request's fields they take."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import ClassVar

from agent.base.errors import ModelError
from agent.models.formats.base import HttpModel, Json
from agent.models.interface import Delta
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdaptingModel(HttpModel, ABC):
    """If the server rejects a field that a request can do without, the request is sent again without it."""

    # Each such field's dotted path, and a pattern for the errors that blame it.
    dispensable: ClassVar[Mapping[str, str]]

    unwanted: set[str] = field(default_factory=set)  # the dispensable fields that its server has rejected

    @abstractmethod
    def options(self, request: ModelRequest) -> Json:
        """The request's fields, but for its prompt, tools and messages, and the nested ones in `unwanted`."""

    @abstractmethod
    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        """One exchange with the server."""

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        while True:
            options = {key: value for key, value in self.options(request).items() if key not in self.unwanted}
            try:
                async with aclosing(self.send(request, options)) as items:
                    async for item in items:
                        yield item
                return
            except ModelError as error:
                blamed = self._blamed_fields(error, options)
                if not blamed:
                    raise
                log.warning("%s does not take %s: %s", self.name, ", ".join(blamed), error.detail)
                self.unwanted.update(blamed)

    def _blamed_fields(self, error: ModelError, options: Json) -> list[str]:
        if error.failure != "rejected":
            return []
        return [
            path
            for path, pattern in self.dispensable.items()
            if _has_field(options, path) and re.search(pattern, error.detail)
        ]


def _has_field(options: Json, path: str) -> bool:
    name, _, rest = path.partition(".")
    if name not in options:
        return False
    return _has_field(options[name], rest) if rest else True

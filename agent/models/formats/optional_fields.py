"""Sends a request again without the optional fields that its server has rejected."""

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
class FieldDroppingModel(HttpModel, ABC):
    """The base for a wire format whose servers differ in which of a request's fields they accept."""

    # The dotted path of each field that a request can do without, and a pattern for errors that blame it.
    optional_fields: ClassVar[Mapping[str, str]]

    # The optional fields that this model's server has rejected. All the sessions of a host share the set.
    rejected_fields: set[str] = field(default_factory=set)

    @abstractmethod
    def options(self, request: ModelRequest) -> Json:
        """The request's fields, other than its system prompt, tools and messages.

        It must leave out nested fields that are in `rejected_fields`. `stream` removes the top-level ones.
        """

    @abstractmethod
    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        """Send the request once, with `options`, and stream the reply."""

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        """Stream the reply. Whenever the server rejects an optional field, try again without that field."""
        while True:
            all_options = self.options(request)
            options = {name: value for name, value in all_options.items() if name not in self.rejected_fields}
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
                self.rejected_fields.update(blamed)

    def _blamed_fields(self, error: ModelError, options: Json) -> list[str]:
        """The optional fields that were sent in `options` and that the message of `error` mentions."""
        if error.failure != "rejected":
            return []
        return [
            path
            for path, pattern in self.optional_fields.items()
            if _has_field(options, path) and re.search(pattern, error.detail)
        ]


def _has_field(options: Json, dotted_path: str) -> bool:
    name, _, rest = dotted_path.partition(".")
    if name not in options:
        return False
    return _has_field(options[name], rest) if rest else True

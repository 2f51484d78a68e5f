"""A model whose replies are held to a schema, seen from outside as one that calls tools in the usual way."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from agent.guided.options import Options, is_same_call
from agent.guided.schema import ANSWER, reply_schema
from agent.models.contract import Delta, Model, Request, Tell
from agent.models.facts import Facts
from agent.models.providers import Provider
from sessions.entries import Reply
from sessions.values import ToolCall


def is_guided(reply: Reply) -> bool:
    return "guided" in reply.extra


@dataclass(frozen=True)
class GuidedModel:
    model: Model
    options: Options

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def provider(self) -> Provider:
        return self.model.provider

    @property
    def facts(self) -> Facts:
        return self.model.facts

    async def prepare(self, tell: Tell) -> None:
        await self.model.prepare(tell)

    async def ask_facts(self) -> Facts:
        return await self.model.ask_facts()

    async def stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        options = self.options
        while True:
            async with aclosing(
                self.model.stream(replace(request, reply_schema=reply_schema(options)))
            ) as items:
                async for item in items:
                    if isinstance(item, Reply):
                        raw = item
                    else:
                        yield Delta()
            step = json.loads(raw.text)
            call = ToolCall(id="", name=step["name"], arguments=json.dumps(step["arguments"]))
            if not any(is_same_call(call, spent) for spent in options.spent):
                break
            options = replace(options, tools=[tool for tool in options.tools if tool.name != call.name])
        text = step["arguments"]["text"] if call.name == ANSWER else ""
        yield Delta(text, step["thought"])
        calls = () if call.name == ANSWER else (call,)
        yield raw.model_copy(
            update={"text": text, "thought": step["thought"], "calls": calls, "extra": {"guided": True}}
        )

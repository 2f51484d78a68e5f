"""The models that a session uses, what is known of them, and the side work that is given to them."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path

from agent.base.errors import BadRequestError, ModelError, NoModelError, UnknownCostError
from agent.config.model_facts import Facts
from agent.config.settings import Settings
from agent.models.catalogue import ModelCatalogue
from agent.models.cost_guard import CostGuard
from agent.models.formats.output_limit import output_limit
from agent.models.http.request_corrections import correction_for
from agent.models.interface import Delta, Model
from agent.models.request_masking import MaskedModel, MaskRequest
from agent.models.timeouts import await_reply
from agent.transcript.compacted_messages import messages_size, text_size
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Consulted, Reply
from sessions.ledger.values import Purpose, Usage

log = logging.getLogger(__name__)

_LONGEST_ANSWER_CHARS = 50_000
_BYTES_PER_TOKEN = 3
_MAX_BYTES_PER_TOKEN = 5  # so that an estimate of a cost is low
_MOST_ASKS = 2  # a server may know a model's window only once it has loaded it


class SessionModels:
    def __init__(
        self,
        catalogue: ModelCatalogue,
        settings: Settings,
        journal: Journal,
        cwd: Path,
        cost_guard: CostGuard,
        mask_request: MaskRequest,
        parent: "SessionModels | None" = None,
    ) -> None:
        self.catalogue = catalogue
        self.settings = settings
        self.cost_guard = cost_guard
        self._journal = journal
        self._mask_request = mask_request
        self._cwd: Path = parent._cwd if parent else cwd
        self._open: dict[str | None, Model] = {}
        self._key_numbers = catalogue.key_numbers.copy()  # so that another session cannot undo a rotation
        self._asks: dict[str, list[asyncio.Task[Facts]]] = parent._asks if parent else {}
        self._windows: dict[str, int] = parent._windows if parent else {}  # as errors have named them
        self._corrected: dict[str, Facts] = parent._corrected if parent else {}  # by its provider's errors
        self._warned: set[str] = parent._warned if parent else set()
        self._latest: tuple[object, Facts] = (None, Facts())
        self._is_a_childs = parent is not None

    async def get(self, name: str | None, *, ready: bool = True) -> Model:
        if name not in self._open:
            opened = await self.catalogue.open(name, self.settings, self._cwd, self._key_numbers)
            self._open[name] = MaskedModel(opened, self._mask_request)
        model = self._open[name]
        if ready:
            await model.prepare(self._journal.emit)
        return model

    def forget_open_models(self) -> None:
        """Open each model anew at its next use, with the key or the script as it is then."""
        self._open.clear()
        self._key_numbers = self.catalogue.key_numbers.copy()

    async def rotate_key(self, model: Model) -> int:
        """Use its provider's next key from now on. Returns how many there are."""
        name = model.provider.name
        self._key_numbers[name] = self.catalogue.key_numbers[name] = self._key_numbers[name] + 1
        self._open.clear()
        return await self.catalogue.count_keys(model.provider)

    def facts(self, model: Model) -> Facts:
        """The settings come first, then the server, then the catalogue. But an error has the last word."""
        answers = [ask.result() for ask in self._asks.get(model.name, ()) if ask.done()]
        named_window = self._windows.get(model.name)
        corrected = self._corrected.get(model.name)
        basis = (model, self.settings, answers, named_window, corrected)
        if basis != self._latest[0]:  # it is asked often in a step
            facts = answers[-1].over(model.facts) if answers else model.facts
            facts = self.settings.facts_of(model.name).over(facts)
            if named_window:
                facts = replace(facts, window=min(named_window, facts.window or named_window))
            self._latest = (basis, corrected.over(facts) if corrected else facts)
        return self._latest[1]

    async def fetch_facts(self, model: Model, wait_s: float | None = None) -> Facts:
        """As `facts`, once the model's server has been asked, if that could tell anything new."""
        asks = self._asks.setdefault(model.name, [])
        if model.provider.is_hosted and model.facts.window and model.facts.rates:
            return self.facts(model)
        if model.provider.local and asks and asks[-1].done() and asks[-1].result() == Facts():
            asks.pop()  # the server may not have been running yet
        if not asks or (len(asks) < _MOST_ASKS and asks[-1].done() and not self.facts(model).window):
            asks.append(asyncio.create_task(model.fetch_facts()))
            await asyncio.wait(asks[-1:], timeout=wait_s)
        elif self._is_a_childs:  # a sibling may have asked a moment ago
            await asyncio.wait(asks[-1:], timeout=wait_s)
        return self.facts(model)

    async def with_facts(self, request: ModelRequest, model: Model) -> ModelRequest:
        return replace(request, facts=await self.facts_before_request(model))

    async def facts_before_request(self, model: Model) -> Facts:
        """All that is known of `model`, whose server is asked before the first request."""
        asks = self._asks.get(model.name)
        if not asks:
            await self.fetch_facts(model)
        elif not asks[0].done():
            await asyncio.wait(asks[:1])
        return self.facts(model)

    def learn_correction(
        self, model: Model, request: ModelRequest, error: ModelError, prompt_tokens: int
    ) -> bool:
        """Learn what `error` says that the provider would take. Returns whether to send `request` again."""
        facts = request.facts or model.facts
        asked_tokens = output_limit(model.provider, facts)
        correction = correction_for(error, facts, request.thinking, asked_tokens, prompt_tokens)
        if correction is None:
            return False
        self._corrected[model.name] = correction.facts.over(self._corrected.get(model.name, Facts()))
        self._journal.emit(Notice("warning", f"{model.name} {correction.summary}", error.detail))
        return True

    def learn_window(self, model: Model, tokens: int) -> None:
        self._windows[model.name] = tokens

    def warn_once(self, title: str, detail: str) -> None:
        if title not in self._warned:
            self._warned.add(title)
            self._journal.emit(Notice("warning", title, detail))

    async def check_cost(self, model: Model) -> None:
        """Call this before each request. Raises UnknownCostError."""
        facts = await self.facts_before_request(model)
        if not facts.is_free:
            may_report_cost = "openrouter" in model.provider.quirks
            await self.cost_guard.check(
                model.name, has_prices=bool(facts.rates), may_report_cost=may_report_cost
            )

    def priced_usage(self, model: Model, request: ModelRequest, reply: Reply) -> Usage | None:
        """With its cost. Where the server has counted nothing, a model that has prices gets an estimate."""
        facts = self.facts(model)
        self.cost_guard.note_usage(model.name, reply.usage)
        if reply.usage is None and facts.rates and not facts.is_free:
            written = reply.text + reply.thought + "".join(call.arguments for call in reply.calls)
            return self.estimate_usage(model, request, written)
        return facts.priced(reply.usage)

    def estimate_usage(self, model: Model, request: ModelRequest, written: str) -> Usage | None:
        """A low estimate, for a request that its server gave no count of. None for a model that is free."""
        facts = self.facts(model)
        if facts.is_free:
            return None

        tools_bytes = sum(len(tool.model_dump_json()) for tool in request.tools)
        prompt_bytes = text_size(request.system) + tools_bytes + messages_size(request.messages)
        input_tokens = prompt_bytes // _MAX_BYTES_PER_TOKEN
        counted = self._journal.history.conversation.last_counted if request.cache_key else None
        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=text_size(written) // _MAX_BYTES_PER_TOKEN,
            cached_tokens=min(counted[1], input_tokens)
            if counted
            else None,  # the last request may be cached
            is_partial=True,
        )
        priced = facts.priced(usage) or usage
        return priced.model_copy(update={"cached_tokens": None})

    def hold_unfinished_cost(self, model: Model, request: ModelRequest, written: str) -> Usage | None:
        """Store what a request that was stopped has cost, along with the ending of the turn."""
        usage = self.estimate_usage(model, request, written)
        if usage:
            self._journal.store_with_next(Consulted(model=model.name, purpose="unfinished", usage=usage))
        return usage

    async def consult(
        self, name: str, purpose: Purpose, request: ModelRequest, subject: str = ""
    ) -> str | None:
        """Another model's answer, or None if it gave none, which the user is told. Its cost is stored."""
        try:
            model = await self.get(name)
            await self.check_cost(model)
            reply = await self._reply_of(model, request)
        except (ModelError, NoModelError, BadRequestError, UnknownCostError) as error:
            log.warning("%s gave no %s: %s", name, purpose, error)
            self._journal.emit(Notice("warning", f"{name} gave no {purpose}", str(error)))
            return None
        text = reply.text.strip() if reply.finish == "stop" and not reply.calls else ""
        usage = self.priced_usage(model, request, reply)
        await self._journal.record(
            Consulted(model=model.name, purpose=purpose, subject=subject, text=text, usage=usage)
        )
        if not text:
            self._journal.emit(
                Notice("warning", f"{name} gave no {purpose}", "Its reply was empty or cut off.")
            )
        return text or None

    async def close(self) -> None:
        asks = [ask for each in self._asks.values() for ask in each if not self._is_a_childs]
        for ask in asks:
            ask.cancel()
        await asyncio.gather(*asks, return_exceptions=True)

    async def _reply_of(self, model: Model, request: ModelRequest) -> Reply:
        """Side work can be done without, so it is tried again only once."""
        limits, tell, length = self.settings.limits, self._journal.emit, 0
        written: list[str] = []  # in this try

        async def measure(delta: Delta) -> None:
            nonlocal length
            written.append(delta.text + delta.thought)
            if (length := length + len(delta.text)) > _LONGEST_ANSWER_CHARS:
                raise ModelError(f"Its reply ran on past {_LONGEST_ANSWER_CHARS:,} characters.")

        async def ask() -> Reply:
            while True:
                sent = await self.with_facts(request, model)
                written.clear()
                try:
                    return await await_reply(model, sent, limits, tell, measure)
                except asyncio.CancelledError:
                    self.hold_unfinished_cost(model, request, "".join(written))
                    raise
                except ModelError as error:
                    if written or error.usage:
                        self.hold_unfinished_cost(model, request, "".join(written))
                    prompt_bytes = text_size(request.system) + messages_size(request.messages)
                    if not self.learn_correction(model, sent, error, prompt_bytes // _BYTES_PER_TOKEN):
                        raise

        try:
            return await ask()
        except ModelError as error:
            wait_s = limits.model_backoff_s if error.retry_after_s is None else error.retry_after_s
            if not error.may_pass or not limits.model_retries or wait_s > limits.model_wait_s:
                raise
            tell(Notice("warning", f"Retrying in {wait_s:.2g} s", str(error)))
        await asyncio.sleep(wait_s)
        return await ask()

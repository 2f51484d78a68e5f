"""The models that a session uses, what is known of them, and the side work that is given to them."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path

from agent.context.reduction import size_of, text_size
from agent.errors import BadRequestError, ModelError, NoModelError
from agent.events import Notice
from agent.journal import Journal
from agent.models.catalogue import Catalogue
from agent.models.contract import Delta, Model, Request
from agent.models.corrections import correction_for
from agent.models.facts import Facts
from agent.models.output_limit import output_limit
from agent.models.pacing import await_reply
from agent.settings import Settings
from sessions.entries import Consulted, Reply
from sessions.values import Purpose, Usage

log = logging.getLogger(__name__)

_LONGEST_ANSWER_CHARS = 50_000
_BYTES_PER_TOKEN = 3
_MOST_ASKS = 2  # a server may know a model's window only once it has loaded it


class ModelsInUse:
    def __init__(
        self,
        catalogue: Catalogue,
        settings: Settings,
        journal: Journal,
        cwd: Path,
        parent: "ModelsInUse | None" = None,
    ) -> None:
        self.catalogue = catalogue
        self.settings = settings
        self._journal = journal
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
            self._open[name] = await self.catalogue.open(name, self.settings, self._cwd, self._key_numbers)
        model = self._open[name]
        if ready:
            await model.prepare(self._journal.emit)
        return model

    def forget(self) -> None:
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

    async def ask_facts(self, model: Model, wait_s: float | None = None) -> Facts:
        """As `facts`, once the model's server has been asked, if that could tell anything new."""
        asks = self._asks.setdefault(model.name, [])
        if model.provider.is_hosted and model.facts.window and model.facts.rates:
            return self.facts(model)
        if model.provider.local and asks and asks[-1].done() and asks[-1].result() == Facts():
            asks.pop()  # the server may not have been running yet
        if not asks or (len(asks) < _MOST_ASKS and asks[-1].done() and not self.facts(model).window):
            asks.append(asyncio.create_task(model.ask_facts()))
            await asyncio.wait(asks[-1:], timeout=wait_s)
        elif self._is_a_childs:  # a sibling may have asked a moment ago
            await asyncio.wait(asks[-1:], timeout=wait_s)
        return self.facts(model)

    async def with_facts(self, request: Request, model: Model) -> Request:
        """`request` with all that is known of `model`, whose server is asked before the first one."""
        asks = self._asks.get(model.name)
        if not asks:
            await self.ask_facts(model)
        elif not asks[0].done():
            await asyncio.wait(asks[:1])
        return replace(request, facts=self.facts(model))

    def correct(self, model: Model, request: Request, error: ModelError, prompt_tokens: int) -> bool:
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

    def warn_if_unpriced(
        self, name: str, usage: Usage | None, why: str = "Give its prices in model_facts."
    ) -> None:
        limits = self.settings.limits
        if (limits.turn_usd or limits.session_usd) and (usage is None or usage.cost_usd is None):
            why = why if usage else "It was cut, or no tokens were reported."
            self.warn_once(f"The cost of a reply of {name} is unknown", f"So no budget can count it. {why}")

    async def consult(self, name: str, purpose: Purpose, request: Request, subject: str = "") -> str | None:
        """Another model's answer, or None if it gave none, which the user is told. Its cost is stored."""
        try:
            model = await self.get(name)
            reply = await self._reply_of(model, request)
        except (ModelError, NoModelError, BadRequestError) as error:
            log.warning("%s gave no %s: %s", name, purpose, error)
            self._journal.emit(Notice("warning", f"{name} gave no {purpose}", str(error)))
            return None
        text = reply.text.strip() if reply.finish == "stop" and not reply.calls else ""
        usage = self.facts(model).priced(reply.usage)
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

    async def _reply_of(self, model: Model, request: Request) -> Reply:
        """Side work can be done without, so it is tried again only once."""
        limits, tell, length = self.settings.limits, self._journal.emit, 0

        async def measure(delta: Delta) -> None:
            nonlocal length
            if (length := length + len(delta.text)) > _LONGEST_ANSWER_CHARS:
                raise ModelError(f"Its reply ran on past {_LONGEST_ANSWER_CHARS:,} characters.")

        async def ask() -> Reply:
            while True:
                sent = await self.with_facts(request, model)
                try:
                    return await await_reply(model, sent, limits, tell, measure)
                except ModelError as error:
                    prompt_bytes = text_size(request.system) + size_of(request.messages)
                    if not self.correct(model, sent, error, prompt_bytes // _BYTES_PER_TOKEN):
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

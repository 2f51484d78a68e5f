"""Gets a reply in spite of failures, each by its remedy: a wait, another key, less history, a fallback."""

import asyncio
import logging
import random
import re
from dataclasses import dataclass, field

from agent.base.errors import BadRequestError, ModelError, NoModelError
from agent.models.interface import Model
from agent.models.session_models import SessionModels
from agent.runtime.context.compaction import Compactor
from agent.runtime.context.image_fitter import ImageFitter
from agent.runtime.context.window_usage import report_usage
from agent.runtime.guided.guidance import Guidance
from agent.runtime.reply_draft import ReplyDraft
from agent.transcript.compacted_messages import images_in, without_reasoning
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from agent.transcript.messages import UserMessage
from agent.transcript.narrator import describe_compaction
from sessions.ledger.entries import Compacted, Reply, Rerouted

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 60  # times the first
_MOST_DOUBTFUL_RETRIES = 3
_MOST_OVERFLOWS = 3
_BLAMES_REASONING = re.compile(
    r"(?i)signature|thinking.{0,20} block|reasoning_content|encrypted|reasoning.{0,3} item|of type .reasoning"
)
_BLAMES_IMAGES = re.compile(r"(?i)image|vision|multi-?modal|content must be a string")


@dataclass
class _Tries:
    """What has been tried with one model for one reply."""

    retries: int = 0
    doubtful: int = 0
    overflows: int = 0
    refused_keys: list[ModelError] = field(default_factory=list)  # since the last wait
    repairs: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class ModelRetry:
    journal: Journal
    models: SessionModels
    compactor: Compactor
    pictures: ImageFitter
    guidance: Guidance

    async def return_to_chosen_model(self) -> None:
        if self.journal.history.conversation.fallback_model:
            await self.journal.record(Rerouted(model=None, reason="Each turn begins with the chosen model."))

    async def reply(self, chosen: str | None, draft: ReplyDraft) -> Reply:
        """Raises the last model's ModelError."""
        name = self.journal.history.conversation.fallback_model or chosen
        chain = [
            each for each in dict.fromkeys([*self.models.settings.fallback_models, chosen]) if each != name
        ]
        considered = {name, *chain}
        while True:
            try:
                return await self._reply_of(name, draft)
            except ModelError as error:
                if alternatives := [each for each in error.alternatives if each not in considered]:
                    considered.update(alternatives)
                    # The chosen model has failed once in this turn already, so it stays the last resort.
                    chain = sorted([*chain, *alternatives], key=lambda each: each == chosen)
                if (name := await self._next_usable(chain)) is None:
                    raise
                draft.prelude = []
                await self.journal.record(Rerouted(model=None if name == chosen else name, reason=str(error)))

    async def _next_usable(self, chain: list[str | None]) -> str | None:
        while chain:
            try:
                await self.models.catalogue.check_usable(name := chain.pop(0), self.models.settings)
                return name
            except (NoModelError, BadRequestError) as error:
                self.journal.emit(Notice("warning", f"Cannot fall back to {name}", str(error)))
        return None

    async def _reply_of(self, name: str | None, draft: ReplyDraft) -> Reply:
        tries = _Tries()
        self.guidance.begin_step()
        while True:
            model = await self.models.get(name)
            if not draft.prelude:
                await self.compactor.make_room(model)
            conversation = self.journal.history.conversation
            request = conversation.with_entries(draft.prelude).request(model.name, self.journal.session_id)
            last = next((m for m in reversed(request.messages) if isinstance(m, Reply)), None)
            # Reasoning counts with some servers and not with others, so it would blur the comparison.
            before = (
                conversation.last_counted if last and last.model == model.name and not last.thought else None
            )
            request = await self.models.with_facts(request, model)
            await self.models.check_cost(model)
            try:
                request = await self.pictures.fit(request, model)
                reply = await draft.attempt(await self.guidance.apply(model, request), request)
            except ModelError as error:
                log.warning("%s failed: %s", model.name, error)
                if self.guidance.learn_from(model, error):
                    continue
                if not self.models.learn_correction(model, request, error, conversation.tokens()):
                    await self._remedy(model, error, tries, draft)
            else:
                if tries.repairs:
                    self.compactor.forget_files()
                report_usage(self.journal, self.models, model, reply, before)
                if reply.refusal:
                    self.journal.emit(Notice("warning", f"{model.name} refused", reply.refusal, lasting=True))
                return reply

    async def _remedy(self, model: Model, error: ModelError, tries: _Tries, draft: ReplyDraft) -> None:
        """Raises if there is none left."""
        if error.failure == "overflow":
            tries.overflows, draft.prelude = tries.overflows + 1, []
            if tries.overflows > _MOST_OVERFLOWS or not await self.compactor.after_overflow(model, error):
                raise error
            return
        try:
            await self._retry(model, error, tries)
        except ModelError:
            # Some servers answer 500 or 403 to content that they cannot take.
            is_unexplained = error.status in (403, 500) and error.failure != "credit"
            is_suspect = error.failure == "rejected" or is_unexplained
            if not is_suspect or (repair := await self._repair(model, error, tries, draft)) is None:
                raise
            draft.prelude.append(repair)
            self.journal.emit(Notice("warning", f"Trying again. {describe_compaction(repair)}", str(error)))

    async def _retry(self, model: Model, error: ModelError, tries: _Tries) -> None:
        if error.failure in ("key", "credit", "limited"):
            tries.refused_keys.append(error)
            count = await self.models.rotate_key(model)
            if len(tries.refused_keys) < count:
                title = f"Trying another key ({len(tries.refused_keys) + 1} of {count})"
                self.journal.emit(Notice("warning", title, str(error)))
            else:
                limited = [each for each in tries.refused_keys if each.may_pass]
                await self._wait(min(limited, key=lambda each: each.retry_after_s or 0, default=error), tries)
        else:
            await self._wait(error, tries)

    async def _wait(self, error: ModelError, tries: _Tries) -> None:
        limits, wait_s = self.models.settings.limits, error.retry_after_s
        if wait_s is None:
            wait_s = limits.model_backoff_s * min(2**tries.retries, _LONGEST_BACKOFF) * random.uniform(0.8, 1)
            wait_s = min(wait_s, limits.model_wait_s)
        tries.retries, tries.refused_keys = tries.retries + 1, []
        if error.failure in ("doubtful", "bad_tool_call"):
            tries.doubtful += 1
        if (
            not error.may_pass
            or tries.retries > limits.model_retries
            or tries.doubtful > _MOST_DOUBTFUL_RETRIES
        ):
            raise error
        if wait_s > limits.model_wait_s:
            raise ModelError(
                f"{error} It asks for a wait of {wait_s:,.0f} s, which is over limits.model_wait_s."
            )
        title = f"Retrying in {round(wait_s, 1):g} s ({tries.retries} of {limits.model_retries})"
        self.journal.emit(Notice("warning", title, str(error)))
        await asyncio.sleep(wait_s)

    async def _repair(
        self, model: Model, error: ModelError, tries: _Tries, draft: ReplyDraft
    ) -> Compacted | None:
        """The next thing to leave out: what the error blames, or after a failed turn all that it could be."""
        conversation = self.journal.history.conversation
        messages, is_stuck = conversation.with_entries(draft.prelude).messages(), conversation.has_failed
        reason = f"{model.name} rejected the conversation: {error.detail[:300]}"
        own = [m for m in messages if isinstance(m, Reply) and m.model == model.name]
        is_last_the_users = isinstance(messages[-1], UserMessage)
        options = {
            "no_reasoning": own != list(map(without_reasoning, own))
            and (is_stuck or _BLAMES_REASONING.search(error.detail)),
            "no_images": images_in(messages) and (is_stuck or _BLAMES_IMAGES.search(error.detail)),
            "withheld": is_stuck and is_last_the_users,
            "summary": is_stuck and is_last_the_users and any(isinstance(m, Reply) for m in messages),
        }
        method = next((name for name, fits in options.items() if fits and name not in tries.repairs), None)
        if method is None:
            return None
        tries.repairs.add(method)
        if method == "summary":
            return self.compactor.bare_summary(reason)
        if method == "no_images" and self.models.settings.model_roles.vision:
            await self.pictures.describe(images_in(messages), model)
        return Compacted.model_validate(
            {"method": method, "reason": reason, "kept": int(method == "withheld")}
        )

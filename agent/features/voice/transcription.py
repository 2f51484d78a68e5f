"""Puts the speech in a session's prompt into words, before the prompt is stored."""

import asyncio

from agent.base.errors import BadRequestError
from agent.features.voice.services import SpeechServices
from agent.features.voice.speech import NO_SPEECH, SpeechEngine
from agent.models.media import NO_PRICE_REMEDY
from agent.runtime.feature import FeatureContext
from agent.transcript.events import Notice
from sessions.ledger.entries import Consulted, Prompt
from sessions.ledger.values import Speech


async def transcribe_prompt(
    services: SpeechServices, session: FeatureContext, prompt: Prompt, accounts: list[Consulted]
) -> None:
    """Each transcription is added to `accounts` at once, so that it is kept even if a later one fails."""
    name, most_usd = session.settings.voice.transcribe, session.settings.limits.session_usd
    voice, spent = (
        SpeechEngine(services, session.settings, session.journal.emit),
        session.journal.history.cost_usd or 0,
    )
    recordings = [part for part in prompt.parts if isinstance(part, Speech) and part.data]
    for part in recordings[1:]:  # so that nothing is paid for a prompt that is bound to fail
        await voice.check(part.data, part.mime_type)
    for part in recordings:
        if name and not name.startswith("whisper/") and most_usd and spent >= most_usd:
            raise BadRequestError("The audio was not sent: limits.session_usd is spent. Raise it to go on.")
        if name:
            await session.models.cost_guard.check(
                name, has_prices=False, may_report_cost=True, remedy=NO_PRICE_REMEDY
            )
            session.journal.emit(Notice("info", f"Transcribing with {name}"))
        try:
            heard = await voice.hear(part.data, part.mime_type)
        except asyncio.CancelledError:
            if name and not name.startswith("whisper/"):  # a provider may charge for it all the same
                accounts.append(Consulted(model=name, purpose="unfinished"))
            raise
        accounts.append(
            Consulted(
                model=heard.model,
                purpose="transcription",
                subject=part.digest,
                text=heard.text,
                usage=heard.usage,
            )
        )
        spent += heard.usage.cost_usd or 0
        session.models.cost_guard.note_usage(heard.model, heard.usage)
        if not heard.text:
            raise BadRequestError(NO_SPEECH)

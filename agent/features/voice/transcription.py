"""Transcribes the recordings in a session's prompt, before the prompt is stored."""

import asyncio

from agent.base.errors import BadRequestError
from agent.features.voice.services import SpeechServices
from agent.features.voice.speech import NO_SPEECH_MESSAGE, SpeechEngine
from agent.models.media import NO_PRICE_REMEDY
from agent.runtime.feature import FeatureContext
from agent.transcript.events import Notice
from sessions.ledger.entries import Consulted, Prompt
from sessions.ledger.values import Speech


async def transcribe_prompt(
    services: SpeechServices, session: FeatureContext, prompt: Prompt, entries: list[Consulted]
) -> None:
    """Transcribe each recording, and append an entry with its text and cost to `entries`.

    Each entry is appended at once, so that the caller can store it even if a later recording fails.
    """
    model = session.settings.voice.transcribe or ""
    is_paid = bool(model) and not model.startswith("whisper/")
    limit_usd = session.settings.limits.session_usd
    spent_usd = session.journal.history.cost_usd or 0
    engine = SpeechEngine(services, session.settings, session.journal.emit)

    # The later recordings are checked first, so that nothing is paid for a prompt that is bound to fail.
    recordings = [part for part in prompt.parts if isinstance(part, Speech) and part.data]
    for recording in recordings[1:]:
        await engine.validate_audio(recording.data, recording.mime_type)

    for recording in recordings:
        if is_paid and limit_usd and spent_usd >= limit_usd:
            raise BadRequestError("The audio was not sent: limits.session_usd is spent. Raise it to go on.")
        if model:
            await session.models.cost_guard.check(
                model, has_prices=False, may_report_cost=True, remedy=NO_PRICE_REMEDY
            )
            session.journal.emit(Notice("info", f"Transcribing with {model}"))

        try:
            transcription = await engine.transcribe_with_usage(recording.data, recording.mime_type)
        except asyncio.CancelledError:
            if is_paid:  # The provider may charge for a cancelled request all the same.
                entries.append(Consulted(model=model, purpose="unfinished"))
            raise

        entries.append(
            Consulted(
                model=transcription.model,
                purpose="transcription",
                subject=recording.digest,
                text=transcription.text,
                usage=transcription.usage,
            )
        )
        spent_usd += transcription.usage.cost_usd or 0
        session.models.cost_guard.note_usage(transcription.model, transcription.usage)
        if not transcription.text:
            raise BadRequestError(NO_SPEECH_MESSAGE)

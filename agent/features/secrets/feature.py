"""Explains masks to the model, keeps them out of its commands, and gives the user `/secrets`."""

import asyncio
import re
from collections.abc import Iterator, Sequence

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, inline_code
from agent.runtime.feature import Feature, FeatureContext
from agent.runtime.slash_command import Command
from sessions.ledger.entries import Entry, Note, Prompt, Result, Setup
from sessions.ledger.values import Resource, Text, ToolCall
from tools.contract.tool import ToolAction
from tools.policy.effects import LeavePlanMode, Read, Write
from tools.secrets.masks import MASK_NAME_PATTERN, mask_for

_TITLE = "Secrets are masked for the model. /secrets lists them"
_EXPLANATION = (
    "Each [masked-…] stands for a secret that is kept from you; the file or output has the real value. "
    "Copy a mask unchanged in edit_file and write_file, and its value is written. It works nowhere else."
)
_OBJECTION = (
    "{mask} stands for a secret, and works only in the text of edit_file and write_file. Have the command "
    "take the value from its file or variable. If you must see it, the user can type `/secrets allow {id}`."
)
_UNMASKING_TOOLS = ("edit_file", "write_file")
_CONTEXT_CHARS = 60
_MAX_LISTED = 100


class SecretsFeature(Feature):
    def __init__(self, session: FeatureContext) -> None:
        super().__init__(session)
        self._screen = session.secret_screen

    def for_subagent(self, session: FeatureContext) -> Feature:
        return SecretsFeature(session)

    def commands(self) -> Sequence[Command]:
        description = "List the masked secrets, or let the model see one"
        return [Command("secrets", description, "[allow ID | revoke ID | revoke all]", run=self._answer)]

    async def notes_for_model(self) -> Sequence[Note]:
        has_masks, self._screen.has_new_masks = self._screen.has_new_masks, False
        entries = self.session.journal.history.conversation.entries
        if not has_masks or any(isinstance(entry, Note) and entry.title == _TITLE for entry in entries):
            return ()
        return [Note(text=_EXPLANATION, title=_TITLE)]

    async def reason_to_block(self, call: ToolCall, action: ToolAction) -> str:
        if all(isinstance(effect, Read | LeavePlanMode) for effect in action.effects):
            return ""
        if call.name in _UNMASKING_TOOLS:
            text = " ".join(str(effect.path) for effect in action.effects if isinstance(effect, Write))
        else:
            text = f"{call.arguments} {action.card.command} {action.card.code}"
        mask_id = self._screen.masker.first_mask_in(text)
        return _OBJECTION.format(mask=mask_for(mask_id), id=mask_id) if mask_id else ""

    async def _answer(self, argument: str) -> str:
        project = self.session.toolbox.project
        allowed = set((await asyncio.to_thread(project.decisions)).allowed_secrets)
        match argument.split():
            case []:
                return await asyncio.to_thread(self._listing, allowed)
            case ["allow", *words] if words:
                ids = await asyncio.to_thread(self._ids_of, words)
                await asyncio.to_thread(project.allow_secrets, ids)
                return f"In this project, the model now sees {_named(ids)} in whatever it reads next."
            case ["revoke", *words] if words:
                ids = allowed if words == ["all"] else await asyncio.to_thread(self._ids_of, words) & allowed
                await asyncio.to_thread(project.revoke_secrets, ids)
                return f"Masked again from now on: {_named(ids)}." if ids else "There was nothing to revoke."
        raise BadRequestError("That is not understood.")

    def _ids_of(self, words: list[str]) -> set[str]:
        """Each word is a mask, its id, or a value."""
        ids = set()
        for word in words:
            mask = re.fullmatch(r"`?\[?(?:masked-)?([0-9a-f]{8})\]?`?", word)
            ids.add(mask[1] if mask else self._screen.masker.mask_id(word))
        return ids

    def _listing(self, allowed: set[str]) -> str:
        places: dict[str, str] = {}
        for stored in self.session.journal.history.branch:
            for text in _texts_for_model(stored.entry):
                for mask in re.finditer(rf"\[{MASK_NAME_PATTERN}\]", text):
                    before = text[max(mask.start() - _CONTEXT_CHARS, 0) : mask.start()]
                    places.setdefault(mask[1], before.rpartition("\n")[2].lstrip() + mask[0])
        masked = [
            f"{inline_code(each)} in {inline_code(place)}"
            for each, place in places.items()
            if each not in allowed
        ]
        sections = [
            bullet_list("Masked in this session:", masked, _MAX_LISTED)
            or "Nothing is masked in this session.",
            bullet_list(
                "Allowed in this project:", [inline_code(each) for each in sorted(allowed)], _MAX_LISTED
            ),
            "`/secrets allow ID` lets the model see one." if masked else "",
        ]
        return "\n\n".join(filter(None, sections))


def _named(ids: set[str]) -> str:
    return ", ".join(inline_code(mask_for(each)) for each in sorted(ids))


def _texts_for_model(entry: Entry) -> Iterator[str]:
    match entry:
        case Result() | Note():
            yield entry.text
        case Setup():
            yield entry.system
        case Prompt(local=False):
            yield entry.expansion or ""
            yield from (part.text or "" for part in entry.parts if isinstance(part, Text | Resource))

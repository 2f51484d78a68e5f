"""Masks the secrets in what a session stores for its model, before it is stored."""

import asyncio
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from agent.base.errors import ConfigError
from agent.config.home import Home
from agent.config.settings import Settings
from agent.models.request_masking import RequestMasker
from agent.runtime.secrets.attachments import WITHHELD_TEXT, is_secret_attachment
from agent.runtime.secrets.mask_key import load_mask_key
from agent.runtime.secrets.sources import SecretFiles, add_secrets_from_settings
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.call_arguments import texts_in
from agent.transcript.events import Notice
from agent.transcript.history import History
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Announced, Entry, Note, Prompt, Reply, Result, Setup, Started, Subcall
from sessions.ledger.values import Card, Part, Resource, Speech, Text
from tools.base.errors import BackendError
from tools.secrets.detector import SecretDetector
from tools.secrets.masks import MASK_NAME_PATTERN, Masker
from tools.workspace.path_kinds import PathClassifier

log = logging.getLogger(__name__)

_CODE_BLOCK = r"(?ms)^(`{3,}+).*?(?:^\1|\Z)"
_FILE_LINE = r"(?m)^(?:\d+\t|[^:\n]+:\d+:)(.*)"  # as read_file and search show one
_FILE_TOOL_KINDS = ("read", "search", "edit", "delete", "move")


class SecretScreen:
    """A value is not masked once the model has it by right: the user typed it, approved reading its file or
    allowed it, or the model wrote it itself. Entries list those as `disclosed`, so a restart knows them.
    """

    def __init__(
        self,
        history: History,
        home: Home,
        environ: Mapping[str, str],
        detector: SecretDetector,
        *,
        get_toolbox: Callable[[], Toolbox],
        get_settings: Callable[[], Settings],
        notify: Callable[[Notice], None],
        parent: "SecretScreen | None",
    ) -> None:
        self._history = history
        self._environ = environ
        self._get_toolbox = get_toolbox
        self._get_settings = get_settings
        self._notify = notify
        self._parent = parent
        self.masker: Masker = Masker(detector, cache(partial(load_mask_key, home.mask_key)), self._is_allowed)
        if parent:
            self.masker.values = parent.masker.values
        self.has_new_masks = False
        self._files: SecretFiles = parent._files if parent else SecretFiles(detector, home)
        self._requests = RequestMasker(self.masker)
        self._allowed: set[str] = set()  # in the project, or by an entry that is about to be stored
        self._has_looked = False
        self._has_looked_remotely = False

        # Of the calls that have no result yet:
        self._cards: dict[str, Card] = {}
        self._approved: set[str] = set()
        self._made_by_code: set[str] = set()

    async def screen(self, entry: Entry) -> Entry:
        match entry:
            case Announced():
                self._cards[entry.call_id] = entry.card
            case Started() if not entry.allowed_by.startswith("mode "):
                self._approved.add(entry.call_id)
            case Subcall():
                self._made_by_code.add(entry.call.id)
            case Prompt(local=False):
                return await self._screen_prompt(entry)
            case Setup():
                return entry.model_copy(update={"system": await asyncio.to_thread(self._mask, entry.system)})
            case Note():
                return entry.model_copy(update={"text": await asyncio.to_thread(self._mask, entry.text)})
            case Reply():
                return await asyncio.to_thread(self._screen_reply, entry)
            case Result():
                return await self._screen_result(entry)
        return entry

    async def mask_request(self, request: ModelRequest) -> ModelRequest:
        if not self._has_looked:
            await asyncio.to_thread(self._look, self._places())
        return await self._requests.mask(request)

    def _is_allowed(self, mask_id: str) -> bool:
        if mask_id in self._allowed or mask_id in self._history.disclosed:
            return True
        return self._parent is not None and self._parent._is_allowed(mask_id)

    def _places(self) -> PathClassifier:
        return self._get_toolbox().gate().classifier

    def _look(self, places: PathClassifier) -> None:
        """At the settings, what the user has allowed, and the files of secrets. This blocks."""
        toolbox = self._get_toolbox()
        add_secrets_from_settings(self.masker.detector, self._get_settings(), self._environ)
        try:
            self._allowed = set(toolbox.project.decisions().allowed_secrets)
        except ConfigError as error:  # which the gate tells the user
            log.warning("No secret is allowed: %s", error)
            self._allowed = set()
        self._scan_files(places)
        self._has_looked = True

    def _scan_files(self, places: PathClassifier) -> None:
        toolbox = self._get_toolbox()
        roots = places.folders.roots if toolbox.workspace.is_local else [Path(toolbox.project.folder)]
        user_home = self._environ.get("HOME") or os.path.expanduser("~")
        self._files.scan(roots, Path(user_home), places)

    def _mask(self, text: str) -> str:
        masked = self.masker.mask(text)
        self._requests.note_masked(masked)
        if re.search(MASK_NAME_PATTERN, masked):
            self.has_new_masks = True
        return masked

    def _disclose(self, texts: Iterable[str]) -> tuple[str, ...]:
        found = {mask_id for text in texts for mask_id in self.masker.secrets_in(text)}
        new = sorted(mask_id for mask_id in found if mask_id not in self._history.disclosed)
        self._allowed.update(new)
        return tuple(new)

    async def _screen_prompt(self, prompt: Prompt) -> Prompt:
        self._has_looked_remotely = False
        screened, withheld = await asyncio.to_thread(self._masked_prompt, prompt, self._places())
        for name in withheld:
            detail = "It may hold secrets. If the model needs it, it can ask to read it."
            self._notify(Notice("warning", f"{name} was not attached", detail))
        return screened

    def _masked_prompt(self, prompt: Prompt, places: PathClassifier) -> tuple[Prompt, list[str]]:
        """With the names of the attachments that are withheld."""
        self._look(places)
        is_the_users = self._parent is None and not prompt.report and not prompt.withdrawn
        words = [part.text for part in prompt.parts if isinstance(part, Text | Speech) and is_the_users]
        disclosed = self._disclose(re.sub(_CODE_BLOCK, "", text) for text in words)

        parts: list[Part] = []
        withheld = []
        for part in prompt.parts:
            if isinstance(part, Resource) and is_secret_attachment(part, places):
                withheld.append(part.name)
                parts.append(part.model_copy(update={"text": part.text and WITHHELD_TEXT}))
            elif isinstance(part, Text | Resource) and part.text:
                parts.append(part.model_copy(update={"text": self._mask(part.text)}))
            else:
                parts.append(part)
        expansion = prompt.expansion and self._mask(prompt.expansion)
        changes = {"parts": tuple(parts), "expansion": expansion, "disclosed": disclosed}
        return prompt.model_copy(update=changes), withheld

    def _screen_reply(self, reply: Reply) -> Reply:
        texts = [
            reply.text,
            reply.thought,
            *(text for call in reply.calls for text in texts_in(call.arguments)),
        ]
        disclosed = self._disclose(texts)
        for text in texts:
            self._requests.note_masked(text)
        return reply.model_copy(update={"disclosed": disclosed}) if disclosed else reply

    async def _screen_result(self, result: Result) -> Result:
        card = self._cards.pop(result.call_id, None)
        is_approved = result.call_id in self._approved
        self._approved.discard(result.call_id)
        if result.call_id in self._made_by_code:  # code may write it to a file, and what it prints is masked
            self._made_by_code.remove(result.call_id)
            return result

        places = self._places()
        if card and card.command and result.status in ("done", "failed"):
            await self._look_remotely(places)
        return await asyncio.to_thread(self._masked_result, result, card, is_approved, places)

    async def _look_remotely(self, places: PathClassifier) -> None:
        workspace = self._get_toolbox().workspace
        if workspace.is_local or self._has_looked_remotely:
            return
        self._has_looked_remotely = True
        try:
            await self._files.scan_remote(workspace, places)
        except BackendError as error:  # which the next call reports
            log.warning("The backend's files of secrets were not read: %s", error)

    def _masked_result(
        self, result: Result, card: Card | None, is_approved: bool, places: PathClassifier
    ) -> Result:
        if not self._has_looked:
            self._look(places)
        elif card and card.kind not in _FILE_TOOL_KINDS:  # it may have made a file of secrets
            self._scan_files(places)

        disclosed: tuple[str, ...] = ()
        if card and card.kind in ("read", "search") and card.locations:
            path = Path(card.locations[0].path)
            if places.is_secret_name(path.name):  # the editor's text may differ from the disk's
                self._files.add(path.name, "\n".join(re.findall(_FILE_LINE, result.text)))
            if is_approved and places.is_secret(path):
                disclosed = self._disclose([result.text])

        display = result.display and self.masker.mask(result.display)
        changes = {"text": self._mask(result.text), "display": display, "disclosed": disclosed}
        return result.model_copy(update=changes)

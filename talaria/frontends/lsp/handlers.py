"""What the server does for each of the editor's requests and notifications."""

import asyncio
from collections.abc import Mapping, Sequence

from lsprotocol import types
from pydantic import ValidationError
from pygls.exceptions import JsonRpcInvalidParams

from agent.base.errors import BadRequestError
from agent.host.host import Host
from talaria.frontends.lsp.action_runner import ActionRun
from talaria.frontends.lsp.actions import (
    CANCEL_COMMAND,
    ActionKind,
    ActionTarget,
    build_request,
    offered_actions,
)
from talaria.frontends.lsp.client import LspClient
from talaria.frontends.lsp.documents import OpenDocuments
from talaria.frontends.lsp.findings import FindingsPublisher


class LspHandlers:
    def __init__(self, host: Host, client: LspClient, default_options: Mapping[str, str]) -> None:
        self._host = host
        self._client = client
        self._default_options = dict(default_options)  # /mode, /model and /thinking change these.
        self._findings = FindingsPublisher(client)
        self._runs: dict[asyncio.Task[None], ActionRun] = {}
        self.documents = OpenDocuments()

    def initialize(self, params: types.InitializeParams) -> None:
        if params.client_info:
            self._client.name = params.client_info.name

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        text_document = params.text_document
        self._findings.follow_edit(
            self.documents.put(text_document.uri, text_document.version, text_document.text)
        )

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        text_document = params.text_document
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangeWholeDocument):
                self._findings.follow_edit(
                    self.documents.put(text_document.uri, text_document.version, change.text)
                )
            else:  # The server asked for whole texts, and must not mistake a fragment for one.
                self.documents.remove(text_document.uri)

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self.documents.remove(params.text_document.uri)
        self._findings.clear(params.text_document.uri)

    def code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction | types.Command | None]:
        """The code actions for a selection, or only their commands if the editor takes nothing else."""
        actions = [_stop_action(run) for run in self._runs.values()]
        if document := self.documents.get(params.text_document.uri):
            actions += offered_actions(params, document)
        if wanted_kinds := params.context.only:
            actions = [action for action in actions if _has_kind_among(action, wanted_kinds)]

        takes_actions = self._client.supports("text_document.code_action.code_action_literal_support")
        return [action if takes_actions else action.command for action in actions]

    def start_action(self, action: ActionKind, arguments: Sequence[object]) -> None:
        """Start an action in the background, since editors give up on a request after some seconds."""
        try:
            target = ActionTarget.model_validate(arguments[0] if len(arguments) == 1 else None)
        except ValidationError as error:
            text = f'{action} takes one argument, as in {{"uri": "file:///a.py", "lines": [0, 9]}}.'
            self._client.show_message(f"{text} The code action fills it in.", types.MessageType.Error)
            raise JsonRpcInvalidParams(text) from error

        try:
            request = build_request(action, target, self.documents, self._client.folder_uris)
        except BadRequestError as error:
            self._client.show_message(str(error), types.MessageType.Error)
            return

        run = ActionRun(request, self._client, self.documents, self._findings)
        task = asyncio.create_task(run.run(self._host, self._default_options))
        self._runs[task] = run
        task.add_done_callback(self._runs.pop)

    def cancel(self, tokens: Sequence[object]) -> None:
        """Cancel the actions with these progress tokens, or every action if none is given."""
        runs = [run for run in self._runs.values() if not tokens or run.token in tokens]
        for run in runs:
            run.cancel()
        if not runs:
            self._client.show_message("There is nothing to stop.")

    def progress_cancelled(self, params: types.WorkDoneProgressCancelParams) -> None:
        self.cancel([params.token])

    async def stop(self) -> None:
        """End every action, even one that waits for an editor that is gone. Turns store how they ended."""
        self._host.interrupt()
        tasks = list(self._runs)
        for task, run in self._runs.items():
            run.cancel()
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _stop_action(run: ActionRun) -> types.CodeAction:
    """A code action that stops a running one. Helix and Neovim have no way to cancel a progress."""
    command = types.Command(f"Talaria: Stop “{run.request.title}”", CANCEL_COMMAND, arguments=[run.token])
    return types.CodeAction(command.title, f"refactor.{CANCEL_COMMAND}", command=command)


def _has_kind_among(action: types.CodeAction, kinds: Sequence[str]) -> bool:
    """Whether the action's kind is one of `kinds` or below one, as "a.b" is below "a". All are below ""."""
    return any(not kind or f"{action.kind}.".startswith(kind + ".") for kind in kinds)

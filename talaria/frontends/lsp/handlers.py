"""What the server does for each of the editor's requests and notifications."""

import asyncio
from collections.abc import Mapping, Sequence

from lsprotocol import types
from pydantic import ValidationError
from pygls.exceptions import JsonRpcInvalidParams

from agent.base.errors import BadRequestError
from agent.host.host import Host
from talaria.frontends.lsp.action_runner import Run
from talaria.frontends.lsp.actions import CANCEL, Action, Target, offers, plan_job
from talaria.frontends.lsp.client import Client
from talaria.frontends.lsp.documents import OpenDocuments
from talaria.frontends.lsp.findings import Findings


class Handlers:
    def __init__(self, host: Host, client: Client, defaults: Mapping[str, str]) -> None:
        self._host = host
        self._client = client
        self._defaults = dict(defaults)  # which /mode, /model and /thinking change
        self._findings = Findings(client)
        self._runs: dict[asyncio.Task[None], Run] = {}
        self.documents = OpenDocuments()

    def initialize(self, params: types.InitializeParams) -> None:
        if params.client_info:
            self._client.name = params.client_info.name

    def opened(self, params: types.DidOpenTextDocumentParams) -> None:
        item = params.text_document
        self._findings.follow(self.documents.put(item.uri, item.version, item.text))

    def changed(self, params: types.DidChangeTextDocumentParams) -> None:
        item = params.text_document
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangeWholeDocument):
                self._findings.follow(self.documents.put(item.uri, item.version, change.text))
            else:  # the server asked for whole texts, and must not take a fragment for one
                self.documents.remove(item.uri)

    def closed(self, params: types.DidCloseTextDocumentParams) -> None:
        self.documents.remove(params.text_document.uri)
        self._findings.clear(params.text_document.uri)

    def code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction | types.Command | None]:
        # Helix and Neovim have no way to cancel a progress.
        stops = [
            types.Command(f"Talaria: Stop “{run.job.title}”", CANCEL, arguments=[run.token])
            for run in self._runs.values()
        ]
        actions = [types.CodeAction(stop.title, f"refactor.{CANCEL}", command=stop) for stop in stops]
        if document := self.documents.get(params.text_document.uri):
            actions += offers(params, document)
        if only := params.context.only:
            actions = [a for a in actions if any(not k or f"{a.kind}.".startswith(k + ".") for k in only)]
        takes_actions = self._client.can("text_document.code_action.code_action_literal_support")
        return [action if takes_actions else action.command for action in actions]

    def start(self, action: Action, arguments: Sequence[object]) -> None:
        """Returns at once, since editors give up on a request after some seconds."""
        try:
            target = Target.model_validate(arguments[0] if len(arguments) == 1 else None)
        except ValidationError as error:
            text = f'{action} takes one argument, as in {{"uri": "file:///a.py", "lines": [0, 9]}}.'
            self._client.tell(f"{text} The code action fills it in.", types.MessageType.Error)
            raise JsonRpcInvalidParams(text) from error
        try:
            job = plan_job(action, target, self.documents, self._client.folder_uris)
        except BadRequestError as error:
            self._client.tell(str(error), types.MessageType.Error)
            return
        run = Run(job, self._client, self.documents, self._findings)
        task = asyncio.create_task(run.carry_out(self._host, self._defaults))
        self._runs[task] = run
        task.add_done_callback(self._runs.pop)

    def cancel(self, tokens: Sequence[object]) -> None:
        """With no `tokens`, every action."""
        runs = [run for run in self._runs.values() if not tokens or run.token in tokens]
        for run in runs:
            run.cancel()
        if not runs:
            self._client.tell("There is nothing to stop.")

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

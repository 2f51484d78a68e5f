"""An editor made of pytest-lsp's client, which keeps documents and applies edits as a real one does."""

import asyncio
import re

from lsprotocol import types
from pygls.exceptions import JsonRpcMethodNotFound
from pytest_lsp import client_capabilities, make_test_lsp_client

from tests.rig.editor import PATIENCE_S, TALARIA

CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def applied(text, edits, encoding):
    lines, (codec, unit) = text.split("\n"), CODECS[encoding]

    def offset(position):
        data = lines[position.line].removesuffix("\r").encode(codec)
        assert position.character * unit <= len(data)
        before = sum(len(line) + 1 for line in lines[: position.line])
        return before + len(data[: position.character * unit].decode(codec))

    for edit in reversed(edits):
        text = text[: offset(edit.range.start)] + edit.new_text + text[offset(edit.range.end) :]
    return text


def capable():
    capabilities = client_capabilities("neovim@v0.11.0")
    capabilities.workspace.workspace_edit.document_changes = True
    return capabilities


def span(first, last=None):
    return types.Range(types.Position(first, 0), types.Position(last or first, 1))


def diagnostic(line, message):
    return types.Diagnostic(span(line), message, source="linter", code="E1")


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


class LspEditor:
    def __init__(self, *, can_ask=True):
        self.client = make_test_lsp_client()
        self.texts, self.versions = {}, {}
        converter = self.client.protocol._converter  # it would take any action with a command for a command
        converter.register_structure_hook(
            types.Command | types.CodeAction,
            lambda data, _: converter.structure(data, types.CodeAction if "kind" in data else types.Command),
        )
        self.reset()

        async def ask(params):
            if not can_ask:
                raise JsonRpcMethodNotFound
            self.asked.append(params)
            title = self.answer(params)
            title = await title if asyncio.iscoroutine(title) else title
            return title and types.MessageActionItem(title)

        self.client.feature(types.WINDOW_SHOW_MESSAGE_REQUEST)(ask)
        self.client.feature(types.WORKSPACE_APPLY_EDIT)(lambda params: self._apply(params.edit))

    def reset(self):
        self.asked, self.edits = [], []
        self.answer = lambda params: "Allow once"
        self.before_edit = lambda: None
        self.admits_dropping = True
        for kept in (self.client.messages, self.client.shown_documents, self.client.progress_reports):
            kept.clear()

    async def start(self, env, folders, *arguments, capabilities=None):
        await self.client.start_io(*TALARIA, "lsp", *arguments, env=env, cwd=env["HOME"])
        self.process = self.client._server
        folders = [types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders]
        params = types.InitializeParams(capabilities or capable(), workspace_folders=folders)
        self.encoding = (await self.client.initialize_session(params)).capabilities.position_encoding
        return self

    async def stop(self):
        if self.process.returncode is None:
            await self.client.shutdown_session()
        await self.client.stop()
        self.process.stdin.close()
        return self.process.returncode

    def open(self, path, text, *, saved=True):
        if saved:
            path.write_bytes(text.encode())
        return self.open_uri(path.as_uri(), text)

    def open_uri(self, uri, text):
        self.texts[uri], self.versions[uri] = text, 1
        item = types.TextDocumentItem(uri, "python", 1, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return uri

    def type(self, uri, text):
        self.texts[uri] = text
        self.versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    async def offers(self, uri, where=None, diagnostics=(), only=None):
        context = types.CodeActionContext(list(diagnostics), only)
        params = types.CodeActionParams(types.TextDocumentIdentifier(uri), where or span(0), context)
        found = await self.client.text_document_code_action_async(params)
        return [each if isinstance(each, types.Command) else each.command for each in found]

    async def execute(self, command, arguments=None):
        await self.client.workspace_execute_command_async(types.ExecuteCommandParams(command, arguments))

    async def begin(self, title, uri, *context):
        (command,) = (each for each in await self.offers(uri, *context) if title in each.title)
        self.client.messages.clear()
        await self.execute(command.command, command.arguments)

    async def told(self, words="(session "):
        return await until(
            lambda: next((m.message for m in self.client.messages if words in m.message), None)
        )

    async def do(self, title, uri, *context):
        await self.begin(title, uri, *context)
        message = await self.told()
        assert "The turn failed" not in message
        return message

    async def fix(self, uri, line=0):
        return await self.do("Fix", uri, span(line), [diagnostic(line, "it is wrong")])

    def _apply(self, edit):
        self.before_edit()
        self.edits.append(edit)
        changes = dict(edit.changes or {})
        for change in edit.document_changes or ():
            if change.text_document.version != self.versions[change.text_document.uri]:
                return types.ApplyWorkspaceEditResult(not self.admits_dropping, "the document has moved on")
            changes[change.text_document.uri] = change.edits
        for uri, edits in changes.items():
            asyncio.get_running_loop().call_soon(
                self.type, uri, applied(self.texts[uri], edits, self.encoding)
            )
        return types.ApplyWorkspaceEditResult(True)


def session_in(message):
    return re.search(r"\(session (\w+)\)", message)[1]

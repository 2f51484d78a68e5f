"""What Talaria tells a language server about itself and the workspace when it starts."""

from typing import Any

from tools.language.known_servers import LanguageServerSpec
from tools.workspace.folders import Folders

_CLIENT_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "applyEdit": False,
        "configuration": True,
        "workspaceFolders": True,
        "symbol": {},
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
    },
    "textDocument": {
        "publishDiagnostics": {"versionSupport": True, "relatedInformation": True},
        "diagnostic": {"dynamicRegistration": True},  # pyright offers diagnostics in no other way.
        "hover": {"contentFormat": ["plaintext", "markdown"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "synchronization": {},
        "definition": {},
        "references": {},
        "rename": {},
    },
    "experimental": {"serverStatusNotification": True},
}


def initialize_parameters(folders: Folders, spec: LanguageServerSpec) -> dict[str, Any]:
    return {
        "processId": None,  # A server exits if it cannot see the given process, as happens in the sandbox.
        "clientInfo": {"name": "Talaria"},
        "rootUri": folders.cwd.as_uri(),
        "workspaceFolders": workspace_folders(folders),
        "initializationOptions": spec.options,
        "capabilities": _CLIENT_CAPABILITIES,
    }


def workspace_folders(folders: Folders) -> list[dict[str, str]]:
    return [{"uri": root.as_uri(), "name": root.name} for root in folders.roots]

import subprocess
import sys

import pytest

from acp_server.protocol import schema

SAME = {
    "SessionRequest": "CancelNotification",
    "ClientSystemPrompt": "SystemPrompt",
    "NamedValue": "HttpHeader",
}
OURS_ALONE = {
    "AcpModel",
    "BaseInitializeRequest",
    "OpenSessionRequest",
    "EditorMcpServer",
    "DidSaveDocumentNotification",
}


@pytest.mark.thorough
def test_each_field_has_the_sdks_name_and_is_required_only_where_it_is_there():
    from acp import schema as official

    def fields(model):
        return {field.alias or name: field.is_required() for name, field in model.model_fields.items()}

    models = {n: m for n, m in vars(schema).items() if isinstance(m, type) and issubclass(m, schema.AcpModel)}
    for name in models.keys() - OURS_ALONE:
        ours, theirs = fields(models[name]), fields(getattr(official, SAME.get(name, name)))
        assert ours.items() - {("type", False)} <= theirs.items(), name


@pytest.mark.thorough
def test_the_rest_of_the_sdk_is_there_for_whoever_asks():
    script = (
        "import sys, acp_server.stdio_server; assert 'acp.schema' not in sys.modules; from acp import Agent"
    )

    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("capabilities", [None, 3, [], {"fs": "yes"}, {"fs": {"readTextFile": "maybe"}}])
def test_a_capability_that_cannot_be_read_is_not_offered(capabilities):
    request = schema.InitializeRequest.model_validate(
        {"protocolVersion": "2024-11-05", "clientCapabilities": capabilities}
    )

    assert request.protocol_version == 1
    assert request.value_at("clientCapabilities", "fs", "readTextFile") is not True

"""The parts of the ACP SDK that Talaria uses, imported without the SDK's own `__init__`.

That `__init__` defines some 400 pydantic models, which takes as long as all the rest of start-up, and we need
none of them. Skipping it relies on the SDK's layout, so pyproject.toml bounds its version. Import the SDK
only through this module.
"""

import importlib.util
import sys


def _register_package_without_running_it() -> None:
    """Put an empty `acp` package in `sys.modules`, through which its submodules can be imported.

    The package's `__init__` still runs as soon as anything asks the package itself for a name.
    """
    if "acp" in sys.modules:
        return
    spec = importlib.util.find_spec("acp")
    if spec is None:
        return
    package = importlib.util.module_from_spec(spec)

    def run_init_and_get(name: str) -> object:
        assert spec.loader is not None
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = run_init_and_get
    sys.modules["acp"] = package


_register_package_without_running_it()

from acp.connection import Connection, MethodHandler  # noqa: E402
from acp.exceptions import RequestError  # noqa: E402
from acp.meta import PROTOCOL_VERSION  # noqa: E402
from acp.router import MessageRouter, Route  # noqa: E402

__all__ = ["PROTOCOL_VERSION", "Connection", "MessageRouter", "MethodHandler", "RequestError", "Route"]

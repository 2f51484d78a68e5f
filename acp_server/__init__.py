"""ACP in, ACP out. This is the only package that knows the protocol."""

import importlib.util
import sys


def _import_sdk() -> None:
    """Let the SDK's connection and router be imported without the package's own `__init__`.

    That would define some 400 models, which takes as long as all the rest of start-up. It still runs as soon
    as anything asks the package itself for a name.
    """
    if "acp" in sys.modules or (spec := importlib.util.find_spec("acp")) is None:
        return
    package = sys.modules["acp"] = importlib.util.module_from_spec(spec)

    def finish(name: str) -> object:
        assert spec.loader is not None
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = finish


_import_sdk()

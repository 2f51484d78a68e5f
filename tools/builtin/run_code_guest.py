"""Runs in the backend, under any Python 3 that is there, around the code that the model gave run_code."""

import json
import linecache
import os
import sys
import threading
import traceback
import types


class ToolError(Exception):
    """A call failed, or was refused."""


class Tools:
    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(0), "rb")
        self._requests = os.fdopen(os.dup(1), "wb")
        self._one_at_a_time = threading.Lock()
        self.given = json.loads(self._answers.readline())
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def __getattr__(self, name: str) -> object:
        def call(*unnamed: object, **arguments: object) -> str:
            if unnamed:
                raise TypeError(f"Name each argument of tools.{name}, as in tools.read_file(path=...).")
            with self._one_at_a_time:
                self._requests.write(
                    f"{self.given['mark']}{name} {json.dumps(arguments, default=str)}\n".encode()
                )
                self._requests.flush()
                answer = json.loads(self._answers.readline())
            if not answer["ok"]:
                raise ToolError(answer["text"])
            return str(answer["text"])

        if name.startswith("_"):
            raise AttributeError(name)
        return call


def main() -> None:
    tools, module = Tools(), types.ModuleType("__main__")
    code = tools.given["code"]
    linecache.cache["<code>"] = (len(code), None, code.splitlines(True), "<code>")
    module.__dict__.update(tools=tools, ToolError=ToolError, __guest__=sys.modules["__main__"])
    sys.modules["__main__"] = module
    try:
        exec(compile(code, "<code>", "exec"), module.__dict__)
    except Exception as error:  # noqa: BLE001 - shown without this file's own frame
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


if __name__ == "__main__":
    main()

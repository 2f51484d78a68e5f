"""Runs the Python code that the model gave to run_code, and lets that code call the other tools.

This runs in the backend, under whichever Python 3 is there, so it imports nothing of Talaria's.
"""

import io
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
    """The `tools` object of the model's code. Each attribute calls the tool of that name.

    It has no public attributes of its own, since one would hide a plugin's tool of the same name.
    """

    def __init__(self, marker: str, requests: io.BufferedIOBase, answers: io.BufferedIOBase) -> None:
        self._marker = marker
        self._requests = requests
        self._answers = answers
        self._one_at_a_time = threading.Lock()

    def __getattr__(self, name: str) -> object:
        def call(*unnamed: object, **arguments: object) -> str:
            if unnamed:
                raise TypeError(f"Name each argument of tools.{name}, as in tools.read_file(path=...).")
            with self._one_at_a_time:
                request = f"{self._marker}{name} {json.dumps(arguments, default=str)}\n"
                self._requests.write(request.encode())
                self._requests.flush()
                answer = json.loads(self._answers.readline())
            if not answer["ok"]:
                raise ToolError(answer["text"])
            return str(answer["text"])

        if name.startswith("_"):
            raise AttributeError(name)
        return call


def main() -> None:
    """Run the model's code as `__main__`, with `tools` and `ToolError` defined."""
    # Talaria is reached through copies of stdin and stdout. The model's code gets an empty stdin.
    answers = os.fdopen(os.dup(0), "rb")
    requests = os.fdopen(os.dup(1), "wb")
    setup = json.loads(answers.readline())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    tools = Tools(setup["mark"], requests, answers)
    code = setup["code"]
    # This lets a traceback quote the lines of the code.
    linecache.cache["<code>"] = (len(code), None, code.splitlines(keepends=True), "<code>")

    # `__guest__` keeps this module alive once it has been replaced in sys.modules.
    module = types.ModuleType("__main__")
    module.__dict__.update(tools=tools, ToolError=ToolError, __guest__=sys.modules["__main__"])
    sys.modules["__main__"] = module
    try:
        exec(compile(code, "<code>", "exec"), module.__dict__)
    except Exception as error:  # noqa: BLE001 - It is printed for the model.
        without_our_frame = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, without_our_frame)
        sys.exit(1)


if __name__ == "__main__":
    main()

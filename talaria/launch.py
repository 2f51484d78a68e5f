"""The entry points. They run before any other import, so they import only what Python has loaded already."""

import gc
import os
import sys

_SESSION_OPTIONS = {"--model", "--mode", "--backend", "--thinking", "--role"}


def main() -> None:
    _put_our_modules_first()
    arguments = _take_profile(sys.argv[1:])
    if not arguments and os.isatty(0) and os.isatty(1):
        arguments = ["chat"]
    is_server = arguments[:1] in (["acp"], ["lsp"]) and not {"setup", "--help", "-h"} & set(arguments)
    protocol = _claim_stdio() if is_server else None

    gc.disable()  # imports make no garbage, and a collection would look through all that they have made
    if arguments == ["acp"]:  # as editors start it, and quicker without the command line's parser
        from talaria.terminal.command_runner import serve_acp

        assert protocol is not None
        serve_acp(protocol, {})
    if protocol and arguments[0] == "acp" and (defaults := _parse_attach_options(arguments[1:])) is not None:
        from talaria.frontends.attach import relay

        gc.enable()
        relay(protocol, defaults)

    from talaria.cli.app import app

    app(arguments, prog_name="talaria", obj=protocol)


def main_acp() -> None:
    sys.argv.insert(1, "acp")
    main()


def _take_profile(arguments: list[str]) -> list[str]:
    """`--profile NAME` holds for every command, and may stand anywhere before `--`."""
    for place, word in enumerate(arguments[: arguments.index("--") if "--" in arguments else None]):
        option, is_joined, name = word.partition("=")
        if option == "--profile":
            name = name if is_joined else "".join(arguments[place + 1 : place + 2])
            if not name.strip():
                print("talaria: --profile needs a name.", file=sys.stderr)
                sys.exit(2)
            os.environ["TALARIA_PROFILE"] = name
            return _take_profile(arguments[:place] + arguments[place + (1 if is_joined else 2) :])
    return arguments


def _parse_attach_options(words: list[str]) -> dict[str, str] | None:
    """The options beside `--attach`. None leaves the words to the command line's parser."""
    rest = [part for word in words if word != "--attach" for part in word.split("=", word[:2] == "--")]
    names, values = rest[::2], rest[1::2]
    is_plain = len(names) == len(values) and all(value[:1] not in "-" for value in values)
    if "--attach" in words and is_plain and set(names) <= _SESSION_OPTIONS:
        return {name[2:]: value for name, value in zip(names, values, strict=True)}
    return None


def _put_our_modules_first() -> None:
    """Keep a project's own `agent/`, `tools/` or `json.py` from standing in for ours.

    Only this process is affected: the commands that we run get PYTHONPATH as the user set it.
    """
    ours = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    given = [os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    try:
        cwd = os.path.realpath(os.getcwd())
    except OSError:  # it has been deleted
        cwd = None
    installed = [entry for entry in sys.path if entry and os.path.realpath(entry) not in (cwd, *given)]
    if ours not in map(os.path.realpath, installed):
        installed.append(ours)
    sys.path[:] = installed + [entry for entry in given if entry != cwd]


def _claim_stdio() -> tuple[int, int]:
    """Take standard input and output for the protocol alone. What anything else prints goes to stderr."""
    protocol = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(2 if sys.stderr else null, 1)
    os.close(null)
    if sys.platform == "win32":
        import msvcrt

        for descriptor in protocol:
            msvcrt.setmode(descriptor, os.O_BINARY)
    return protocol

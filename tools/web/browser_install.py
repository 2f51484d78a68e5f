"""Finds what the browser toolset needs, without importing any of it. This blocks."""

import os
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from tools.process.environment import find_program

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge")
_ON_MACOS = ("Google Chrome", "Chromium", "Microsoft Edge")
_ON_WINDOWS = ("Google/Chrome/Application/chrome.exe", "Microsoft/Edge/Application/msedge.exe")
_DOWNLOADED = ("chrome", "chrome.exe", "*.app/Contents/MacOS/*")


def find_browser(setting: str | None, environ: Mapping[str, str]) -> str | None:
    places = [os.path.expanduser(setting)] if setting else _usual_places(environ)
    for place in places:
        is_named_in_full = os.path.isabs(place) or not os.path.dirname(place)
        if is_named_in_full and (program := find_program(place, environ.get("PATH", os.defpath))):
            return program
    return None


def missing_browser_requirements(setting: str | None, environ: Mapping[str, str]) -> str:
    needs = []
    if find_spec("playwright") is None:
        needs.append("the browser extra (pip install 'talaria-acp[browser]')")
    if find_browser(setting, environ) is None:
        needs.append(
            f"the full path of a browser as web.browser in config.toml ({setting} is no program)"
            if setting
            else "Chrome, Chromium or Edge (install one, or give its path as web.browser in config.toml)"
        )
    return " and ".join(needs) + "." * bool(needs)


def _usual_places(environ: Mapping[str, str]) -> Iterator[str]:
    yield from _NAMES
    yield from (f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _ON_MACOS)
    for variable in ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"):
        yield from (os.path.join(environ[variable], path) for path in _ON_WINDOWS if variable in environ)
    home = Path(environ.get("HOME", ""))
    caches = (home / ".cache", home / "Library" / "Caches", Path(environ.get("LOCALAPPDATA", home)))
    own = environ.get("PLAYWRIGHT_BROWSERS_PATH")
    for folder in [Path(own)] if own else [cache / "ms-playwright" for cache in caches]:
        found = (str(path) for name in _DOWNLOADED for path in folder.glob(f"chromium-*/chrome-*/{name}"))
        yield from sorted(found, reverse=True)

"""`talaria profiles`."""

import asyncio
import json

from agent.config.home import DEFAULT_PROFILE, Home
from agent.host.host import Host
from agent.transcript.visible_text import visible
from talaria.cli.options import AsJson
from talaria.terminal.command_runner import with_host


def profiles(*, as_json: AsJson = False) -> None:
    """List the profiles. To make one, just use it, as in `talaria --profile work setup`."""
    with_host(lambda host: _list_profiles(host, as_json=as_json))


async def _list_profiles(host: Host, *, as_json: bool) -> None:
    homes = await asyncio.to_thread(_find_profile_homes, host.home)
    rows = [
        {
            "name": home.profile or DEFAULT_PROFILE,
            "folder": str(home.config_folder),
            "in_use": home == host.home,
        }
        for home in homes
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        mark = "*" if row["in_use"] else " "
        print(visible(f"{mark} {row['name']!s:20} {row['folder']}"))


def _find_profile_homes(current: Home) -> list[Home]:
    """The folders of the default profile, and then those of each named one."""
    names: set[str] = set()
    for root in current.roots:
        names.update(path.name for path in root.glob("profiles/*") if path.is_dir())

    config, data = current.roots
    named = [Home(config / "profiles" / name, data / "profiles" / name, name) for name in sorted(names)]
    return [Home(config, data), *named]

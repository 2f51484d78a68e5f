"""`talaria profiles`."""

import asyncio
import json

from agent.config.home import DEFAULT_PROFILE, Home
from agent.host.host import Host
from talaria.terminal.output import visible


async def list_profiles(host: Host, *, as_json: bool) -> None:
    def find() -> list[str]:
        return sorted({p.name for root in host.home.roots for p in root.glob("profiles/*") if p.is_dir()})

    config, data = host.home.roots
    homes = [Home(config, data)] + [
        Home(config / "profiles" / name, data / "profiles" / name, name)
        for name in await asyncio.to_thread(find)
    ]
    rows = [
        {"name": h.profile or DEFAULT_PROFILE, "folder": str(h.config_folder), "in_use": h == host.home}
        for h in homes
    ]
    lines = [f"{'*' if row['in_use'] else ' '} {row['name']!s:20} {row['folder']}" for row in rows]
    print(json.dumps(rows, indent=2) if as_json else visible("\n".join(lines)))

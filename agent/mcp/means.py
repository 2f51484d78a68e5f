"""What a session or a subcommand gives a server to run with."""

import asyncio
import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from agent.logs import mask
from agent.outfit import Outfitter
from agent.settings import Settings
from sessions.values import Options
from tools.mcp.means import Means
from tools.mcp.settings import McpServer

_SECRET_NAME = re.compile(r"(?i)key|token|secret|pass|credential|auth(?!or(?!i[sz]))|cookie|(?<![a-z])pat$")
_SECRET_FLAG = re.compile(r"(?i)--?[\w-]*(key|token|secret|password)")
_SECRET_PART = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|[Bb]earer (\S+)")
_SHORTEST_SECRET = 8


def means_for(spec: McpServer, outfitter: Outfitter, options: Options, settings: Settings) -> Means:
    async def environment() -> Mapping[str, str]:
        return await (await asyncio.to_thread(outfitter.local_workspace, options, settings)).environment()

    given = [*spec.env.items(), *spec.headers.items(), *parse_qsl(urlsplit(spec.url).query)]
    secrets = _secrets_of(spec, given, outfitter.environ)
    return Means(
        processes=outfitter.processes,
        cwd=Path(options.cwd),
        environment=environment,
        tokens=outfitter.home.config_folder / "mcp",
        mask=partial(mask, secrets=[*(value for _, value in given), *secrets, spec.url]),
        mask_result=partial(_without, secrets),
    )


def _secrets_of(spec: McpServer, given: list[tuple[str, str]], environ: Mapping[str, str]) -> list[str]:
    texts = [spec.url, *spec.args, *(value for _, value in given)]
    filled_in = [(name, value) for name, value in environ.items() if any(value in text for text in texts)]
    secrets = [value for name, value in (*given, *filled_in) if _SECRET_NAME.search(name)]
    flags = [*pairwise(spec.args), *(each.partition("=")[::2] for each in spec.args)]
    secrets += [value for flag, value in flags if _SECRET_FLAG.fullmatch(flag) and not value.startswith("--")]
    secrets += [word for value in secrets for word in value.split()[1:]]  # as after "Basic"
    secrets += ["".join(found) for text in texts for found in _SECRET_PART.findall(text)]
    secrets += [spec.oauth.client_secret or ""] if spec.oauth else []
    return secrets + [json.dumps(secret)[1:-1] for secret in secrets]


def _without(secrets: Collection[str], text: str) -> str:
    """A result may be a file that the model will write back, so nothing is masked on a guess."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[masked]")
    return text

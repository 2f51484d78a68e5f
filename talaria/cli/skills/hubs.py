"""Opens the hubs that skills come from, and lists what one offers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from agent.features.skills import hubs
from agent.features.skills.document import shorten
from agent.features.skills.folders import SkillLocations
from agent.features.skills.hubs import Hub, HubSkill
from talaria.cli.skills.common import MAX_DESCRIPTION_CHARS, print_listing
from talaria.terminal.command_runner import DONE
from talaria.terminal.output import print_warning

HubOpener = Callable[[str, str | None], Hub]  # It takes a hub's name or address, and a git ref.


@contextmanager
def hub_opener(locations: SkillLocations) -> Iterator[HubOpener]:
    """Give a function that opens hubs. Each is fetched only once, and closed when the block ends."""
    with ExitStack() as stack:

        @cache
        def open_hub(hub_name: str, ref: str | None) -> Hub:
            address = hubs.resolve_hub_address(hub_name, locations)
            print_warning(f"reading {address}")
            return stack.enter_context(hubs.open_hub(address, ref, locations))

        yield open_hub


def read_offers(hub: Hub) -> dict[str, HubSkill]:
    """The hub's skills by name. A warning is printed for each one that cannot be loaded."""
    offers, problems = hub.skills()
    for problem in problems:
        print_warning(f"left out: {problem}")
    return offers


def list_hub(locations: SkillLocations, hub_name: str, ref: str | None, *, as_json: bool) -> int:
    with hub_opener(locations) as open_hub:
        hub = open_hub(hub_name, ref)
        offers = read_offers(hub)

    width = max(map(len, offers), default=0)
    rows = []
    lines = []
    for name, offer in sorted(offers.items()):
        description = offer.document.description
        rows.append({"name": name, "description": description, "path": offer.path, "commit": hub.commit})
        lines.append(f"{name:<{width}}  {shorten(description, MAX_DESCRIPTION_CHARS)}")
    print_listing(rows, lines, "The hub has no skills.", as_json=as_json)
    return DONE

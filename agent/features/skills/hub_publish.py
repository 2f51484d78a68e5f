"""Puts a skill into a hub: a copy in a folder, or one commit pushed to a repository. This blocks."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.features.skills import bundle, hubs
from agent.features.skills.bundle import Bundle, BundleFile, SkillError
from agent.features.skills.document import is_main_file
from agent.features.skills.folders import SkillLocations, is_secret_name
from agent.features.skills.git import NO_HOOKS, ScratchGit
from agent.features.skills.hubs import Hub
from agent.features.skills.library import Skill
from agent.features.skills.versions import VersionStore
from agent.runtime.secrets.sources import SecretFiles, add_secrets_from_settings
from tools.base.encoding_detection import decode_text
from tools.secrets.detector import SecretDetector


def publishable_files(
    skill: Skill, site: SkillLocations, included: Collection[str]
) -> tuple[dict[str, BundleFile], dict[str, str]]:
    """Its files, and why each of the others is left out. The user vouches for those `included`."""
    files, places = bundle.read_bundle(skill.folder), site.path_classifier()
    detector = SecretDetector(environ=site.environ)
    add_secrets_from_settings(detector, site.settings, site.environ)
    SecretFiles(detector, site.home).scan([site.project, skill.folder], site.user_home, places)

    left_out = {
        name: "it is no plain file" for name, _ in bundle.walk_files(skill.folder) if name not in files
    }
    for name in files.keys() - included:
        text = decode_text(files[name].data) or files[name].data.decode("latin-1")
        if any(is_secret_name(part, places) for part in name.split("/")):
            left_out[name] = "its name is that of a secret"
        elif detector.find(text):
            left_out[name] = "it seems to hold a key or password"
    if main := next(filter(is_main_file, left_out), None):
        remedy = f" If that is no secret, pass --include {main}." * (main in files)
        raise SkillError(f"{skill.path} cannot be published: {left_out[main]}.{remedy}")
    return {name: file for name, file in files.items() if name not in left_out}, left_out


@contextmanager
def open_for_publishing(address: str, branch: str | None, site: SkillLocations) -> Iterator[tuple[Hub, str]]:
    """With the branch to push to. A working copy counts as a folder, as git takes no push to its branch."""
    if hubs.is_folder(address):
        if branch:
            raise SkillError(f"{address} is a folder, so the skill is copied there. Leave out --branch.")
        yield hubs.hub_from_folder(address), ""
        return
    with hubs.scratch_git(site) as git:
        git.run("clone", "--quiet", "--bare", "--no-local", "--depth=1", "--template=", "--", address, ".")
        start = git.text("symbolic-ref", "HEAD")
        target = f"refs/heads/{hubs.checked_ref(branch)}" if branch else start
        if target != start and git.text("ls-remote", "--", address, target):
            git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--", address, f"{target}:{target}")
            start = target
        commit = git.text("for-each-ref", "--format=%(objectname)", start)
        yield hubs.hub_from_commit(address, git, commit) if commit else Hub(address, {}, git), target


def path_in_hub(name: str, hub: Hub) -> str:
    if offer := hub.skills()[0].get(name):
        return offer.path
    place = f"skills/{name}" if any(path.startswith("skills/") for path in hub.entries) else name
    if any(path == place or path.startswith(f"{place}/") for path in hub.entries):
        raise SkillError(f"The hub has something else at {place}. Give the skill another name.")
    return place


def copy_to_folder_hub(
    name: str, hub: Hub, place: str, old: Bundle, new: Bundle, site: SkillLocations
) -> None:
    folder = bundle.path_without_links(Path(hub.address), place)
    with VersionStore(site.home, name).replacing(folder, "publish") as draft:
        if bundle.read_bundle(draft) != old:
            raise SkillError(f"{folder} has changed meanwhile, so nothing was copied. Publish again.")
        bundle.apply_changes(draft, old, new)


def commit_skill(
    git: ScratchGit, parent: str | None, place: str, old: Bundle, new: Bundle, message: str
) -> str:
    start, lines = f"{place}/" * bool(place), []
    git.run("read-tree", parent or "--empty")
    for name in old.keys() - new.keys():
        lines.append(f"0 {'0' * len(parent or '')}\t{start}{name}\0")
    for name, file in new.items():
        if file != old.get(name):
            blob = git.text("hash-object", "-w", "--stdin", given=file.data)
            lines.append(f"{'100755' if file.is_executable else '100644'} {blob}\t{start}{name}\0")
    git.run("update-index", "-z", "--index-info", given="".join(lines).encode())
    parents = ["-p", parent] if parent else []
    return git.text("commit-tree", git.text("write-tree"), *parents, given=f"{message}\n".encode())


def push(git: ScratchGit, address: str, commit: str, target: str) -> None:
    """Never forced. A hub on this machine would otherwise run its hooks here."""
    is_here = os.path.isabs(address) or address.lower().startswith("file:")
    receiver = [f"--receive-pack=git -c {NO_HOOKS} receive-pack"] * is_here
    git.run("push", "--quiet", *receiver, "--", address, f"{commit}:{target}")

"""Puts a skill into a hub: a copy in a folder, or one commit pushed to a repository. This blocks."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.features.skills import bundle, hubs
from agent.features.skills.bundle import Bundle, BundleFile, SkillError
from agent.features.skills.document import is_main_file
from agent.features.skills.folders import SkillLocations, has_secret_part
from agent.features.skills.git import NO_HOOKS, ScratchGit
from agent.features.skills.hubs import Hub
from agent.features.skills.library import Skill
from agent.features.skills.versions import VersionStore
from agent.runtime.secrets.sources import SecretFiles, add_secrets_from_settings
from tools.base.encoding_detection import decode_text
from tools.secrets.detector import SecretDetector


def publishable_files(
    skill: Skill, locations: SkillLocations, included: Collection[str]
) -> tuple[dict[str, BundleFile], dict[str, str]]:
    """Return the skill's files that may be published, and the reason for each that is left out.

    The user vouches for the files in `included`, so those are not checked for secrets.
    Raises SkillError if the SKILL.md itself would be left out.
    """
    files = bundle.read_bundle(skill.folder)
    classifier = locations.path_classifier()
    detector = SecretDetector(environ=locations.environ)
    add_secrets_from_settings(detector, locations.settings, locations.environ)
    secret_files = SecretFiles(detector, locations.home)
    secret_files.scan([locations.project, skill.folder], locations.user_home, classifier)

    left_out = {}
    for name, _ in bundle.walk_files(skill.folder):
        if name not in files:
            left_out[name] = "it is no plain file"
    for name in files.keys() - included:
        text = decode_text(files[name].data) or files[name].data.decode("latin-1")
        if has_secret_part(name, classifier):
            left_out[name] = "its name is that of a secret"
        elif detector.find(text):
            left_out[name] = "it seems to hold a key or password"

    for name, reason in left_out.items():
        if is_main_file(name):
            remedy = f" If that is no secret, pass --include {name}." if name in files else ""
            raise SkillError(f"{skill.path} cannot be published: {reason}.{remedy}")
    return {name: file for name, file in files.items() if name not in left_out}, left_out


@contextmanager
def open_for_publishing(
    address: str, branch: str | None, locations: SkillLocations
) -> Iterator[tuple[Hub, str]]:
    """Yield a hub's contents, and the ref to push to, which is "" for a folder.

    A branch that does not exist yet starts from the default branch. A working copy counts as a folder,
    because git refuses a push to the branch that is checked out.
    """
    if hubs.is_folder(address):
        if branch:
            raise SkillError(f"{address} is a folder, so the skill is copied there. Leave out --branch.")
        yield hubs.hub_from_folder(address), ""
        return

    with hubs.scratch_git(locations) as git:
        git.run("clone", "--quiet", "--bare", "--no-local", "--depth=1", "--template=", "--", address, ".")
        base_ref = git.run_for_text("symbolic-ref", "HEAD")
        target_ref = f"refs/heads/{hubs.checked_ref(branch)}" if branch else base_ref
        if target_ref != base_ref and git.run_for_text("ls-remote", "--", address, target_ref):
            git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--", address, f"{target_ref}:{target_ref}")
            base_ref = target_ref

        # An empty repository has no commit.
        commit = git.run_for_text("for-each-ref", "--format=%(objectname)", base_ref)
        hub = hubs.hub_from_commit(address, git, commit) if commit else Hub(address, {}, git)
        yield hub, target_ref


def path_in_hub(name: str, hub: Hub) -> str:
    """Return the folder in the hub for the skill `name`: where it is already, or else a new one."""
    skills, _ = hub.skills()
    if name in skills:
        return skills[name].path

    has_skills_folder = any(path.startswith("skills/") for path in hub.entries)
    folder = f"skills/{name}" if has_skills_folder else name
    if any(path == folder or path.startswith(f"{folder}/") for path in hub.entries):
        raise SkillError(f"The hub has something else at {folder}. Give the skill another name.")
    return folder


def copy_to_folder_hub(
    name: str, hub: Hub, skill_path: str, old: Bundle, new: Bundle, locations: SkillLocations
) -> None:
    """Replace the `old` files at `skill_path` in the hub with `new`, unless they have changed meanwhile."""
    folder = bundle.path_without_links(Path(hub.address), skill_path)
    with VersionStore(locations.home, name).replacing(folder, "publish") as draft:
        if bundle.read_bundle(draft) != old:
            raise SkillError(f"{folder} has changed meanwhile, so nothing was copied. Publish again.")
        bundle.apply_changes(draft, old, new)


def commit_skill(
    git: ScratchGit, parent: str | None, skill_path: str, old: Bundle, new: Bundle, message: str
) -> str:
    """Make a commit on `parent` that turns the `old` files at `skill_path` into `new`, and return its id."""
    prefix = f"{skill_path}/" if skill_path else ""
    git.run("read-tree", parent or "--empty")

    # Each record is "MODE ID", a tab and the path. Mode 0 with an id of zeros removes the file.
    records = []
    null_id = "0" * len(parent or "")
    for name in old.keys() - new.keys():
        records.append(f"0 {null_id}\t{prefix}{name}\0")
    for name, file in new.items():
        if file != old.get(name):
            blob_id = git.run_for_text("hash-object", "-w", "--stdin", input_data=file.data)
            mode = hubs.EXECUTABLE_MODE if file.is_executable else hubs.FILE_MODE
            records.append(f"{mode} {blob_id}\t{prefix}{name}\0")
    git.run("update-index", "-z", "--index-info", input_data="".join(records).encode())

    tree_id = git.run_for_text("write-tree")
    parent_options = ["-p", parent] if parent else []
    return git.run_for_text("commit-tree", tree_id, *parent_options, input_data=f"{message}\n".encode())


def push(git: ScratchGit, address: str, commit: str, target_ref: str) -> None:
    """Push `commit` to the hub, never by force."""
    options = ["--quiet"]
    if os.path.isabs(address) or address.lower().startswith("file:"):
        # A hub on this machine would otherwise run its hooks here.
        options.append(f"--receive-pack=git -c {NO_HOOKS} receive-pack")
    git.run("push", *options, "--", address, f"{commit}:{target_ref}")

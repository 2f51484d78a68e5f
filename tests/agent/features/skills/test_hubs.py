import json
import subprocess

import pytest

from agent.features.skills import bundle
from agent.features.skills.git import ScratchGit
from tests.rig.machine import picture

thorough = pytest.mark.thorough
STEPS = "\n".join(f"Step {number}" for number in range(12))


@pytest.fixture
def commit(git):
    def commit(folder):
        git(folder, "add", "-A")
        git(folder, "commit", "-m", "Change")
        return git(folder, "rev-parse", "HEAD")

    return commit


@pytest.fixture
def hub(tmp_path, git, put, commit):
    put(tmp_path / "hub/skills", "pdf", STEPS, files={"scripts/fill": "#!/bin/sh\n", "old.md": "Old"})
    put(tmp_path / "hub/skills", "xlsx")
    git(tmp_path / "hub", "init", "-b", "trunk")
    commit(tmp_path / "hub")
    return tmp_path / "hub"


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def listed(skills):
    return {row["name"]: row for row in json.loads(skills("list", "--json").stdout)}


def test_install_shows_asks_and_pins(skills, hub, git, home):
    head = git(hub, "rev-parse", "HEAD")
    shown = skills("install", hub.as_uri(), "pdf")
    assert all(part in shown.stdout for part in (head, "About pdf", "scripts/fill  (script)"))
    assert (shown.exit_code, (home / "skills").exists()) == (1, False)
    assert skills("install", hub.as_uri(), "pdf", stdin="y\n").exit_code == 0
    assert listed(skills)["pdf"]["commit"] == head
    assert (home / "skills/pdf/scripts/fill").stat().st_mode & 0o100
    assert [path.name for path in (home / "skills").iterdir()] == ["pdf"]


def test_a_folder_can_be_a_hub_of_one_and_remove_keeps_a_version(skills, put, tmp_path, project, configure):
    source = put(tmp_path, "solo", files={"a.md": "A"})
    configure(f'skills.hubs.Team = "{source}"')
    assert skills("install", "team", "--project", "-y").exit_code == 0
    (source / "a.md").write_text("B")
    assert "+B" in skills("update", "solo", "-y").stdout
    before = picture(project)
    assert skills("remove", "solo", "-y").exit_code == 0
    assert listed(skills) == {}
    assert skills("restore", "solo", "-y").exit_code == 0
    assert picture(project) == before


@thorough
def test_a_hub_of_many_is_listed_and_needs_a_choice(skills, hub):
    assert [row["name"] for row in json.loads(skills("list", hub, "--json").stdout)] == ["pdf", "xlsx"]
    assert skills("install", hub, "-y").exit_code == skills("install", hub, "docx").exit_code == 2
    assert skills("install", hub, "--all", "-y").exit_code == 0
    assert "there already" in skills("install", hub, "pdf", "-y").stderr
    assert skills("update").stdout == "pdf is up to date.\nxlsx is up to date.\n"


@thorough
def test_update_moves_the_pin_and_keeps_local_edits(skills, hub, commit, home):
    skills("install", hub, "pdf", "-y")
    ours, theirs = home / "skills/pdf", hub / "skills/pdf"
    edit(ours / "SKILL.md", "Step 0", "Mine")
    (ours / "notes.md").write_text("Notes")
    edit(theirs / "SKILL.md", "Step 9", "Theirs")
    (theirs / "old.md").unlink()
    head = commit(hub)
    assert "+Theirs" in skills("update", stdin="y\n").stdout
    assert all(word in (ours / "SKILL.md").read_text() for word in ("Mine", "Theirs"))
    assert ((ours / "notes.md").exists(), (ours / "old.md").exists()) == (True, False)
    assert (listed(skills)["pdf"]["commit"], listed(skills)["pdf"]["edited"]) == (head, True)

    edit(theirs / "SKILL.md", "Step 0", "Clash")
    commit(hub)
    before = picture(ours)
    assert "clash" in skills("update", "-y").stderr
    assert picture(ours) == before
    assert skills("update", "-y", "--force").exit_code == 0
    assert "Clash" in (ours / "SKILL.md").read_text()
    skills("restore", "pdf", "-y")
    assert picture(ours) == before


@thorough
def test_a_ref_is_followed(skills, hub, git, commit):
    first = git(hub, "rev-parse", "HEAD")
    edit(hub / "skills/pdf/SKILL.md", "Step 0", "Later")
    second = commit(hub)
    skills("install", hub, "pdf", "--ref", first, "-y")
    assert "up to date" in skills("update", "-y").stdout
    skills("update", "pdf", "--ref", "trunk", "-y")
    assert listed(skills)["pdf"]["commit"] == second


@thorough
def test_links_submodules_and_escapes_are_left_out(skills, hub, git, home, env):
    def tree(*lines):
        made = subprocess.run(["git", "mktree"], cwd=hub, env=env, input="\n".join(lines).encode(), stdout=-1)
        return made.stdout.decode().strip()

    main, head = git(hub, "rev-parse", "HEAD:skills/pdf/SKILL.md", "HEAD").split()
    inner = tree(f"100644 blob {main}\tescaped")
    lines = [f"100644 blob {main}\tSKILL.md", f"120000 blob {main}\tlink", f"160000 commit {head}\tsub"]
    top = tree(*lines, f"040000 tree {inner}\t..", f"040000 tree {inner}\t.GIT")
    git(hub, "update-ref", "HEAD", git(hub, "commit-tree", top, "-m", "Odd"))
    assert skills("install", hub, "-y").stdout.count("Left out") == 4
    assert set(picture(home / "skills")) == {"pdf", "pdf/SKILL.md", "pdf/.talaria-pin.json"}


@pytest.mark.parametrize(
    "address", ["--upload-pack=touch x", "ext::touch x", "ssh://-oX/y", "a@b:-x", "nowhere"]
)
def test_an_odd_address_never_reaches_git(skills, address):
    assert "is no hub" in skills("install", "--", address).stderr


@thorough
def test_a_huge_hub_or_a_failed_write_installs_nothing(skills, hub, home, tmp_path, env, monkeypatch):
    assert skills("install", hub, "pdf", "--ref=--all").exit_code == 2
    with pytest.raises(bundle.SkillError, match="too large"):
        ScratchGit(tmp_path, env, max_bytes=100).run("clone", "--bare", str(hub), ".")
    skills("install", hub, "pdf", "-y")
    before = picture(home / "skills")
    (home / "skill-versions").write_text("in the way")
    (hub / "skills/pdf/old.md").unlink()
    assert skills("install", hub / "skills/pdf", "--force", "-y").exit_code == 1
    monkeypatch.setattr(bundle, "MAX_SKILL_FILES", 2)
    assert "too large" in skills("install", hub, "pdf", "--force", "-y").stderr
    assert picture(home / "skills") == before


@thorough
@pytest.mark.parametrize("is_empty", [True, False])
def test_publish_pushes_one_commit_without_secrets(skills, hub, git, put, home, tmp_path, is_empty):
    bare = tmp_path / "bare.git"
    git(tmp_path, *(("init", "--bare", "-b", "trunk") if is_empty else ("clone", "--bare", hub)), bare)
    (bare / "hooks/pre-receive").write_text("#!/bin/sh\ntouch hooked\n")
    (bare / "hooks/pre-receive").chmod(0o755)
    files = {"run": "#!/bin/sh\n", ".env": "A=1", "notes.md": f"ghp_{'a' * 30}", "gone.md": "x"}
    folder, place = put(home / "skills", "mine", files=files), "mine" if is_empty else "skills/mine"
    shown = skills("publish", "mine", bare)
    assert (shown.exit_code, shown.stdout.count("Left out"), "ghp_" in shown.stdout) == (1, 2, False)
    assert skills("publish", "mine", bare, "-y").exit_code == 0
    (folder / "gone.md").unlink()
    assert skills("publish", "mine", bare, "-y", "--branch", "next").exit_code == 0
    assert git(bare, "ls-tree", "--name-only", f"trunk:{place}").split() == ["SKILL.md", "gone.md", "run"]
    assert git(bare, "diff", "--name-status", "trunk", "next") == f"D\t{place}/gone.md"
    assert "as it is here" in skills("publish", "mine", bare, "--branch", "next").stdout
    assert ("xlsx" in skills("list", bare).stdout) != is_empty
    assert not (bare / "hooked").exists()


@thorough
def test_publish_copies_into_a_folder(skills, hub, put, home):
    folder = put(home / "skills", "pdf", f"sk-{'a' * 30}")
    assert "--include SKILL.md" in skills("publish", "pdf", hub, "-y").stderr
    assert skills("publish", "pdf", hub, "-y", "--include", "SKILL.md").exit_code == 0
    assert picture(hub / "skills/pdf") == picture(folder)

"""Headless Neovim, set up as the manual says, applies a fix through `talaria lsp`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.editor import PATIENCE_S
from tests.rig.model_server import call, say

MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "lsp.md"

USER = """
local function wait(condition) assert(vim.wait(50000, condition, 10), "the condition never held") end
local told, asked = "", ""
vim.lsp.handlers["window/showMessage"] = function(_, params) told = told .. params.message end
vim.ui.select = function(items, options, choose)
  asked = asked .. options.prompt
  for _, item in ipairs(items) do
    local title = options.format_item(item)
    if title:find("Talaria: Fix") or title == "Allow once" then return choose(item) end
  end
  error("nothing to choose in " .. vim.inspect(items))
end

vim.cmd("edit a.py")
wait(function() return #vim.lsp.get_clients({ bufnr = 0 }) == 1 end)
if vim.env.UNSAVED then vim.api.nvim_buf_set_lines(0, 0, 0, false, { vim.env.UNSAVED }) end
vim.diagnostic.set(vim.api.nvim_create_namespace("linter"), 0, { { lnum = 0, col = 0, message = "no nmae" } })
vim.api.nvim_win_set_cursor(0, { 1, 0 })
vim.api.nvim_feedkeys("\\\\a", "x", false)
wait(function() return told:find("session") end)
vim.cmd("write")
vim.fn.writefile(vim.split(asked .. told, "\\n"), "seen.txt")
"""


@pytest.mark.parametrize(
    ("codec", "words", "ending", "rest"),
    [
        ("utf-8", "😀 日本", "\r\n", ""),
        ("utf-8-sig", "😀 日本", "\n", ""),
        ("latin-1", "café", "\n", ""),
        ("utf-8", "mixed", "\n", "one = 1\r\ntwo = 2\n"),
    ],
)
def test_neovim_applies_a_fix(component, env, model, project, tmp_path, codec, words, ending, rest):
    nvim = component("nvim/bin/nvim")
    (project / ".git").mkdir()
    (project / "a.py").write_bytes(f'print("{words}", nmae){ending}{rest}'.encode(codec))
    env["UNSAVED"] = unsaved = "# unsaved" * (ending == "\r\n")
    (tmp_path / "user.lua").write_text(re.search(r"(?s)```lua\n(.*?)```", MANUAL.read_text())[1] + USER)
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    model.play(
        call("edit_file", path="a.py", old_text="nmae)\n", new_text="name)\nprint()\n"), say("Renamed.")
    )
    model.otherwise = say("Renamed.")  # after the nudge to check its work

    command = [nvim, "--clean", "--headless", "-l", tmp_path / "user.lua"]
    done = subprocess.run(command, env=env, cwd=project, capture_output=True, text=True, timeout=PATIENCE_S)

    assert done.returncode == 0, done.stderr
    lines = filter(None, [unsaved, f'print("{words}", name)', "print()"])
    assert (project / "a.py").read_bytes() == f"{ending.join(lines)}{ending}{rest}".encode(codec)
    assert b"no nmae" in model.bodies[0]
    seen = (project / "seen.txt").read_text()
    assert f'+print("{words}", name)' in seen
    assert "Talaria: Renamed. Edited, not saved: a.py." in seen

"""The tools that need nothing but a workspace, in the order that the model is given them."""

from typing import Any

from tools.contract import Tool
from tools.files.arrange import DELETE_FILE, MOVE_FILE
from tools.files.change import EDIT_FILE, WRITE_FILE
from tools.files.read import READ_FILE
from tools.files.search import SEARCH
from tools.shell.code import RUN_CODE
from tools.shell.manage import JOBS
from tools.shell.run import RUN_COMMAND

WORKSPACE_TOOLS: tuple[Tool[Any], ...] = (
    READ_FILE,
    WRITE_FILE,
    EDIT_FILE,
    SEARCH,
    RUN_COMMAND,
    DELETE_FILE,
    MOVE_FILE,
    JOBS,
    RUN_CODE,
)

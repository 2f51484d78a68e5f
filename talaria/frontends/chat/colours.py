"""The chat's palette."""

ACCENT = "#7aa2f7"
MUTED = "#8b93a7"
GOOD = "#8fce7a"
WARNING = "#e5b567"
BAD = "#f2777a"
CODE = "#7dcfdf"

FOREGROUND = "#d8dce6"
BACKGROUND = "#15171c"
SURFACE = "#20242d"  # The background of prompts, code and diffs.
ADDED_BACKGROUND = "#1b2b20"
REMOVED_BACKGROUND = "#331e22"
SELECTION_BACKGROUND = "#33467c"
RULE = "#3b4252"

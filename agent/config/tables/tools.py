"""The `[tools]` table of the settings."""

from pydantic import BaseModel, ConfigDict


class ToolSwitches(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    on: tuple[str, ...] = ()
    """Tools and toolsets that the model has from the start, without having to load them."""

    off: tuple[str, ...] = ()
    """Tools and toolsets that are taken away, from subagents too."""

    def switches(self) -> list[str]:
        """Return the table as a list of words such as "+web" and "-browser"."""
        return [*(f"+{name}" for name in self.on), *(f"-{name}" for name in self.off)]

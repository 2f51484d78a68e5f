"""The generate_image tool, which a session has once the user has named a model for it."""

import asyncio
import io
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from agent.base.errors import AgentError
from agent.models.media import NO_PRICE_REMEDY, MediaClient
from agent.runtime.feature import Feature, FeatureContext, Toolset
from sessions.ledger.entries import Consulted
from tools.base import durable_writes
from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.base.images import Picture, shrink_to_fit
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import UseExternal, Write

_NAME = "generate_image"
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_LONGEST_LINK = 2_000
_PREVIEW_PIXELS, _PREVIEW_BYTES = 1024, 700_000


class GenerateImage(Parameters):
    prompt: str = Field(pattern=r"\S", max_length=32_000, description="What the image is to show")
    path: str = Field(description="A new .png, .jpg or .webp file")
    size: str | None = Field(None, pattern=r"^\d{2,4}x\d{2,4}$", description="As in 1024x1024")


class ImagesFeature(Feature):
    def __init__(self, session: FeatureContext, media: MediaClient) -> None:
        super().__init__(session)
        self._media = media
        description = "Make an image from a description, and save it. Each call costs the user money."
        tool = Tool(_NAME, description, GenerateImage, self._prepare)
        self._toolsets = (Toolset("images", "generate pictures", (tool,)),)

    def toolsets(self) -> Sequence[Toolset]:
        return self._toolsets if self.session.settings.images.model else ()

    def for_subagent(self, session: FeatureContext) -> Feature:
        return ImagesFeature(session, self._media)

    async def _prepare(self, call: GenerateImage, context: ToolContext) -> ToolAction:
        workspace, model = context.workspace, self.session.settings.images.model or ""
        path = await workspace.locate(call.path)
        name = workspace.folders.display_name(path)
        if path.suffix.lower() not in _FORMATS:
            raise ToolError(f"path must end in one of {', '.join(_FORMATS)}.")
        await _require_free(path, context)

        async def run() -> ToolOutcome:
            await _require_free(path, context)
            data, preview = await self._generate(model, call, _FORMATS[path.suffix.lower()])
            try:
                await _require_free(path, context)
                async with context.checkpoints.around_write(context.call_id, path, None, data):
                    await uninterrupted(workspace.write(path, data))
            except (ToolError, OSError) as error:
                kept = await asyncio.to_thread(_keep, data, context.long_output_file.with_suffix(path.suffix))
                raise ToolError(f"{name} was not written: {error} The image is kept in {kept}.") from error
            return ToolOutcome(f"Created {name}, {preview.size[0]}x{preview.size[1]}.", pictures=(preview,))

        card = ToolCard(f"Generate {name}", "edit", (FileLocation(str(path)),), code=call.prompt)
        sending = UseExternal(_NAME, f"Sends this description to {model}, which may charge for it.")
        return ToolAction(card, (sending, Write(path)), run)

    async def _generate(self, model: str, call: GenerateImage, form: str) -> tuple[bytes, Picture]:
        session = self.session
        if session.budget.limit_reached() == "max_cost":  # one reply may hold many calls
            raise ToolError("No image was made: the budget is spent.")
        try:
            await session.models.cost_guard.check(
                model, has_prices=False, may_report_cost=True, remedy=NO_PRICE_REMEDY
            )
            made = await self._media.request(
                session.notify,
                "image",
                model,
                prompt=call.prompt,
                size=call.size,
                response_format="b64_json",
            )
        except asyncio.CancelledError:
            session.journal.store_with_next(
                Consulted(model=model, purpose="unfinished")
            )  # it may be charged all the same
            raise
        except AgentError as error:
            raise ToolError(str(error)) from error
        await session.journal.record(Consulted(model=model, purpose="image", usage=made.usage))
        session.models.cost_guard.note_usage(model, made.usage)
        if not made.data:
            link = made.text[:_LONGEST_LINK]
            raise ToolError(f"{model} sent no image{f', only the link {link}' * bool(link)}.")
        try:
            return await asyncio.to_thread(_as_file, made.data, form)
        except ValueError as error:
            raise ToolError(f"What {model} sent is no image: {error}") from error


async def _require_free(path: Path, context: ToolContext) -> None:
    if await context.workspace.stat(path):
        raise ToolError(
            f"{context.workspace.folders.display_name(path)} already exists. Give an unused path."
        )
    for folder in path.parents:
        if info := await context.workspace.stat(folder):
            if info.kind == "file":
                raise ToolError(f"{context.workspace.folders.display_name(folder)} is a file, and no folder.")
            return


def _as_file(data: bytes, form: str) -> tuple[bytes, Picture]:
    """In the format that the file's name promises, and as a preview."""
    from PIL import Image  # slow to import

    preview = shrink_to_fit(data, _PREVIEW_PIXELS, _PREVIEW_BYTES)
    with Image.open(io.BytesIO(data)) as image:
        if image.format == form:
            return data, preview
        full = image.convert("RGBA")
    if form == "JPEG":  # which would show black for whatever is transparent
        full = Image.alpha_composite(Image.new("RGBA", full.size, "white"), full).convert("RGB")
    full.save(converted := io.BytesIO(), form, quality=92)
    return converted.getvalue(), preview


def _keep(data: bytes, path: Path) -> Path:
    durable_writes.write_file(path, data)
    return path

"""generate_image, through the real process and real LiteLLM to a stand-in for OpenAI."""

import base64
import io
import re
import threading
from pathlib import Path

import pytest
from PIL import Image

from tests.rig.editor import PATIENCE_S
from tests.rig.media_server import KEY
from tests.rig.model_server import call, calls, say


def generate(editor, model, **arguments):
    """What the model is told."""
    model.play(call("generate_image", **{"prompt": "A teal square", "path": "art/logo.png", **arguments}))
    model.otherwise = say("Done.")
    editor.prompt("draw")
    return "".join(model.results()[-1:])


def test_an_image_is_approved_saved_shown_paid_for_and_undone(studio, project, model, media):
    studio.open(project, mode="auto")
    assert generate(studio, model, size="1536x1024").startswith("Created art/logo.png, 1536x1024.")
    [asked] = studio.asked()
    assert "A teal square" in str(asked)
    assert "studio/gpt-image-1" in str(asked)
    assert media.requests == [{"model": "gpt-image-1", "prompt": "A teal square", "size": "1536x1024"}]
    with Image.open(project / "art/logo.png") as image:
        assert (image.format, image.size) == ("PNG", (1536, 1024))
    [card] = [card for card in studio.cards() if card["title"] == "Generate art/logo.png"]
    assert card["content"][-1]["content"]["type"] == "image"

    studio.prompt("/cost")
    assert re.search(r"`studio/gpt-image-1`: 1 call; 50 tokens in .* 1,000 out; \$0\.04", studio.text())
    studio.prompt("/undo")
    assert not (project / "art").exists()
    studio.prompt("/redo")
    assert (project / "art/logo.png").is_file()
    assert len(media.requests) == 1


def test_the_tool_is_loaded_on_demand_and_only_once_it_is_set_up(studio, editor, project, model):
    for each in (editor, studio):
        each.open(project)
        model.play(call("find_tools", query="generate_image"), say("Done."))
        each.prompt("draw")
    listed = [[tool["function"]["name"] for tool in request["tools"]] for request in model.requests]
    assert ["generate_image" in names for names in listed] == [False, False, False, True]
    assert ["- images:" in str(request["messages"][0]) for request in model.requests[::2]] == [False, True]


@pytest.mark.parametrize("mode", ["ask", "plan"])
def test_what_is_not_allowed_is_not_paid_for(studio, project, model, media, mode):
    studio.open(project, mode=mode)
    studio.answers.append("reject")
    generate(studio, model)
    assert studio.cards()[-1]["status"] == "failed"
    assert media.requests == list(project.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"path": "old.png"}, "old.png already exists"),
        ({"path": "logo.svg"}, "must end in one of .png"),
        ({"path": "old.png/logo.png"}, "old.png is a file"),
        ({"prompt": " "}, "Bad arguments. prompt"),
        ({"size": "big"}, "Bad arguments. size"),
    ],
)
def test_a_bad_call_is_explained_and_not_paid_for(studio, project, model, media, arguments, cause):
    (project / "old.png").write_text("mine")
    studio.open(project, mode="full")
    assert cause in generate(studio, model, **arguments)
    assert (media.requests, (project / "old.png").read_text()) == ([], "mine")


def test_the_providers_refusal_or_nonsense_reaches_the_model(studio, project, model, media):
    studio.open(project, mode="full")
    assert "Supported sizes are 1024x1024" in generate(studio, model, size="17x17")
    media.picture = b"<html>"
    assert "is no image" in generate(studio, model)
    assert len(media.requests) == 2
    assert list(project.iterdir()) == []


def test_a_linked_image_is_fetched_and_saved_in_the_files_format(studio, project, model, media):
    studio.set_up(images_model="studio/dall-e-3")
    studio.open(project, mode="full")
    assert generate(studio, model, path="logo.JPG").startswith("Created")
    with Image.open(project / "logo.JPG") as image:
        assert image.format == "JPEG"
    media.link = f"{media.url}/expired.png"
    assert f"only the link {media.link}" in generate(studio, model)
    media.link += f"?key={KEY}"
    assert "expired.png?key=***" in generate(studio, model)


def test_a_data_address_is_saved_and_what_is_transparent_is_white_in_a_jpeg(studio, project, model, media):
    studio.set_up(images_model="studio/dall-e-3")
    studio.open(project, mode="full")
    Image.new("RGBA", (8, 8)).save(png := io.BytesIO(), "PNG")
    media.link = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    assert generate(studio, model, path="logo.jpg").startswith("Created")
    with Image.open(project / "logo.jpg") as image:
        assert image.getpixel((0, 0)) == (255, 255, 255)

    media.link = "data:image/png;base64,abc"
    assert "sent no image." in generate(studio, model)
    studio.prompt("/cost")
    assert "`studio/dall-e-3`: 2 calls" in studio.text()


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_image(studio, project, model, media):
    studio.open(project, mode="full")
    media.before_answer = lambda: (project / "logo.png").write_text("mine")
    kept = re.search(r"is kept in (.+)\.$", generate(studio, model, path="logo.png"))
    assert (project / "logo.png").read_text() == "mine"
    assert Path(kept[1]).read_bytes().startswith(b"\x89PNG")


def test_images_count_against_the_budget(studio, project, model, media):
    studio.set_up(limits_turn_usd=0.01)
    studio.open(project, mode="full")
    model.play(calls(*(("generate_image", {"prompt": "A square", "path": f"{n}.png"}) for n in range(3))))
    assert studio.start_prompt("draw").result(PATIENCE_S)["_meta"]["talaria"]["stopReason"] == "max_cost"
    assert len(media.requests) == 1


def test_a_cancel_writes_nothing(studio, project, model, media):
    studio.open(project, mode="full")
    release = threading.Event()
    media.before_answer = lambda: release.wait(PATIENCE_S)
    model.play(call("generate_image", prompt="A teal square", path="logo.png"))
    turn = studio.start_prompt("draw")
    media.arrivals.get(timeout=PATIENCE_S)
    studio.cancel()
    assert turn.result(PATIENCE_S)["stopReason"] == "cancelled"
    release.set()
    assert list(project.iterdir()) == []

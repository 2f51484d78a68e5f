"""An approval shows every character of what it allows."""

import json
import unicodedata

import pytest

from agent.transcript.visible_text import spell_out, visible_card
from sessions.ledger.values import Card, Diff
from tests.rig.editor_v2 import EditorV2
from tests.rig.model_server import call, say

HIDDEN = "\u200b\u2028\u200f\u2060\ufeff\u202e\u3164\U000e0041"
SPELLED = r"\u200b\u2028\u200f\u2060\ufeff\u202e\u3164\U000e0041"
CALLS = [
    ("run_command", {"command": f"touch a{HIDDEN}b"}),
    ("write_file", {"path": f"a{HIDDEN}b", "content": f"x{HIDDEN}y"}),
]


def assert_spelled_out(text):
    assert not set(text) & set(HIDDEN)
    assert SPELLED in text.replace("\\\\", "\\")


def test_every_control_format_and_separator_character_is_spelled_out():
    drawn = "\n\t\u0600\u0601\u0602\u0603\u0604\u0605\u06dd"
    every = (chr(code) for code in (*range(0x20000), *range(0xE0000, 0xE0200)))
    hidden = [each for each in every if unicodedata.category(each) in ("Cc", "Cf", "Zl", "Zp")]

    assert [each for each in hidden if each in spell_out(f"a{each}b") and each not in drawn] == []


@pytest.mark.parametrize(
    "text",
    [
        "błąd, naïve, Привет, שלום, 日本語\u3000です, 葛\U000e0100城",
        "می\u200cخواهم क्\u200dष ශ්\u200dරී",
        "👩🏽\u200d💻 ❤\ufe0f\u200d🔥 🏳\ufe0f\u200d🌈 ⚠\ufe0f 1\ufe0f\u20e3 🇵🇱",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    ],
)
def test_ordinary_text_and_emoji_are_left_alone(text):
    assert spell_out(text) == text


@pytest.mark.parametrize(
    "text", ["r\u200dm", "a\ufe0f", "😀\ufe0f\ufe0f", "🏴\U000e0072\U000e006d\U000e007f", "a\xa0b"]
)
def test_the_same_marks_are_spelled_out_where_they_spell_nothing(text):
    assert spell_out(text) != text


def test_a_diff_from_an_escape_to_its_character_still_shows_a_change():
    (diff,) = visible_card(Card(title="", diffs=(Diff(path="a", old=r"\u200b", new="\u200b"),))).diffs

    assert diff.old != diff.new


def approve(editor, model, project, tool, arguments):
    editor.open(project)
    model.play(call(tool, **arguments), say("Done."), say("Checked."))

    editor.prompt("go")

    assert_spelled_out(json.dumps(editor.asked()[0], ensure_ascii=False))
    card = editor.updates("tool_call", "tool_call_update")[0]
    assert_spelled_out(json.dumps([card["title"], card["rawInput"]], ensure_ascii=False))
    assert (project / f"a{HIDDEN}b").exists()


@pytest.mark.parametrize(("tool", "arguments"), CALLS)
def test_an_editor_is_asked_with_them_spelled_out(editor, model, project, tool, arguments):
    approve(editor, model, project, tool, arguments)


@pytest.mark.thorough
@pytest.mark.parametrize(("tool", "arguments"), CALLS)
def test_so_is_an_editor_of_version_2(env, model, project, tool, arguments):
    editor = EditorV2(env, project)
    try:
        approve(editor, model, project, tool, arguments)
    finally:
        editor.stop()


@pytest.mark.thorough
def test_run_and_approvals_list_spell_them_out(cli, model):
    step = call("run_command", command=f"touch a{HIDDEN}b")
    model.play(step, say("Refused."), step)

    assert_spelled_out(cli("run", "go").stderr)

    cli("jobs", "add", "go")
    cli("jobs", "run-due")
    assert_spelled_out(cli("approvals", "list").stdout)

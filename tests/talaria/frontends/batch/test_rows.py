import json

import pytest

from agent.base.errors import BadRequestError
from talaria.frontends.batch.rows import BadRow, read_rows
from talaria.frontends.batch.tasks import parse_tasks

PROMPTS = ["Fix the café, please", 'Say "hi";\nthen stop', "Zoë's list"]
CSV = 'id,prompt\na,"Fix the café, please"\nb,"Say ""hi"";\nthen stop"\nc,Zoë\'s list\n'
SEMICOLONS = 'id;prompt\na;Fix the café, please\nb;"Say ""hi"";\nthen stop"\nc;Zoë\'s list\n'
JSONL = "".join(
    json.dumps({"id": name, "prompt": prompt}, ensure_ascii=False) + "\n"
    for name, prompt in zip("abc", PROMPTS, strict=True)
)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "tasks").write_bytes(data.encode() if isinstance(data, str) else data)
        return list(parse_tasks(read_rows(tmp_path / "tasks")))

    return read


def outline(tasks):
    return [(each.line, None if isinstance(each, BadRow) else each.prompt) for each in tasks]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_however_a_file_is_saved_it_holds_the_same_tasks(read, encoding, ending):
    clean = [(task.key, task.prompt) for task in read(JSONL)]
    assert [prompt for _, prompt in clean] == PROMPTS
    for text in (
        JSONL,
        JSONL.replace('"prompt"', '"Prompt"').replace("\n", "\n \n").rstrip(),
        CSV,
        CSV.replace("id,prompt", ' ID, "Prompt" ,,') + ",,\n\n",
        f"My tasks,\n\n{CSV}",
        SEMICOLONS,
        f"sep=;\n{SEMICOLONS}",
        SEMICOLONS.replace(";", "\t").replace('""\t', '"";'),
    ):
        tasks = read(text.replace("\n", ending).encode(encoding))
        assert [(task.key, task.prompt) for task in tasks] == clean


def test_with_one_column_commas_belong_to_the_prompt(read):
    assert outline(read('Prompt\nOne, two; three\n"Four, five"\n')) == [
        (2, "One, two; three"),
        (3, "Four, five"),
    ]


@pytest.mark.parametrize("table", ["prompt\none\n", "id,prompt\na,one\n"])
@pytest.mark.parametrize("fence", ["```", "~~~~"])
def test_a_markdown_fence_around_the_table_makes_no_task(read, table, fence):
    assert outline(read(f"{fence}csv\n{table}{fence}\n\n")) == [(3, "one")]
    assert outline(read(f"Here:\n{fence}\n{table}{fence}\n\nAnything else?\n")) == [(4, "one"), (7, None)]


def test_a_markdown_fence_around_jsonl_is_no_bad_row(read):
    assert outline(read('```jsonl\n{"prompt": "one"}\n```\n')) == [(2, "one")]


def test_a_fence_within_a_prompt_does_not_end_the_table(read):
    assert outline(read('```\nprompt\n"Fix:\n```\nx\n```"\ntwo\n```')) == [
        (3, "Fix:\n```\nx\n```"),
        (7, "two"),
    ]


def test_a_stray_separator_in_the_header_cuts_no_prompt(read):
    whole, cut = read('id,prompt,\na,"One, two",\nid,prompt,\nb,Three, four\n')
    assert whole.prompt == "One, two"
    assert cut == BadRow(4, "It has 3 cells, not 2. Quote any that holds ','.")


def test_a_long_cell_is_whole(read):
    assert read(f"prompt\n{'x' * 300_000}\n")[0].prompt == "x" * 300_000


def test_files_that_were_joined_are_read_as_one(read):
    assert outline(read("\ufeffprompt\none\n\ufeffprompt\ntwo\n")) == [(2, "one"), (4, "two")]


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ('{"prompt": "cut', "not valid JSON"),
        ('["a list"]', "not an object"),
        ('{"text": "elsewhere"}', "no prompt"),
        ('{"prompt": 5}', "prompt is not text"),
        ('{"prompt": "a", "model": []}', "model is not text"),
        ('{"prompt": "\\ud800"}', "broken character"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_read(read, row, why):
    tasks = read(f'{row}\n\n{{"prompt": "good"}}\n{{"prompt": " "}}\n{row}')
    assert outline(tasks) == [(1, None), (3, "good"), (5, None)]
    assert why in tasks[0].reason


def test_a_bad_csv_row_is_named_by_its_line_and_swallows_no_other(read):
    tasks = read('id,prompt\n1,"two\nlines"\n2,"open\n3,fine\n4,a, b\n5,\n6,"also, fine"\n7,"open\n8,last\n')
    assert outline(tasks) == [
        *((2, "two\nlines"), (4, None), (5, "fine"), (6, None)),
        *((7, None), (8, "also, fine"), (9, None), (10, "last")),
    ]


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ("task,id\na,1\n", "no prompt column"),
        ('[\n {"prompt": "a"}\n]', "jq"),
        (b"PK\3\4\0\0\1\0\0", "not a text"),
    ],
)
def test_a_file_of_another_kind_is_refused_with_the_remedy(read, data, why):
    with pytest.raises(BadRequestError, match=why):
        read(data)


def test_toolsets_are_a_list_or_words(read):
    rows = '{"prompt": "a", "toolsets": ["Shell", "files"]}\n{"prompt": "b", "toolsets": "files; shell"}'
    assert [task.toolsets for task in read(rows)] == [("files", "shell")] * 2


def test_a_table_that_python_wrote_with_empty_cells_holds_the_same_tasks(read):
    written = '{"id": 1.0, "prompt": "a", "model": NaN}\n{"id": NaN, "prompt": "b", "toolsets": NaN}'
    assert read(written) == read('{"id": 1, "prompt": "a"}\n{"prompt": "b"}')

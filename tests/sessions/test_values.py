from sessions.ledger.entries import Note


def test_entries_share_their_sets_of_fields_and_a_copy_changes_no_other():
    one, other = (Note.model_validate_json(f'{{"text": "{text}"}}') for text in "ab")
    assert one.model_fields_set is other.model_fields_set

    assert one.model_copy(update={"title": "T"}).model_fields_set == {"text", "title"}
    assert other.model_fields_set == Note(text="c").model_fields_set == {"text"}

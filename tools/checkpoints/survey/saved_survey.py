"""Saves a survey in the store, so that a later process need not read every file again. This blocks."""

import marshal

from tools.base import durable_writes
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.survey import FolderListing, Survey

_FILE_NAME = f"survey-2-{marshal.version}"


def load_survey(store: ShadowStore) -> Survey:
    """Return the survey last saved, whose contents are all in the store, or an empty one."""
    try:
        saved = marshal.loads((store.folder / _FILE_NAME).read_bytes())
        return {folder: FolderListing(*fields) for folder, fields in saved}
    except (OSError, EOFError, ValueError, TypeError):  # A saved survey only saves time.
        return {}


def save_survey(store: ShadowStore, survey: Survey) -> None:
    discard_saved_surveys(store)  # One that another version of Python saved may name contents that have gone.
    listings = [(folder, tuple(listing)) for folder, listing in survey.items()]
    durable_writes.write_file(store.folder / _FILE_NAME, marshal.dumps(listings))


def discard_saved_surveys(store: ShadowStore) -> None:
    for saved in store.folder.glob("survey-*"):
        saved.unlink(missing_ok=True)

"""Stores what providers charged for speech that belongs to no turn, such as a reply that was read aloud."""

from sessions.ledger import hash_chain
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Usage
from sessions.reports.receipts import ReceiptStep


async def add_charge(ledger: Ledger, model: str, purpose: str, usage: Usage) -> None:
    statement = "INSERT INTO charges (time, model, purpose, usage) VALUES (?, ?, ?, ?)"
    await ledger.database.execute(statement, (hash_chain.now(), model, purpose, hash_chain.to_json(usage)))


async def charges_since(ledger: Ledger, since: str) -> list[ReceiptStep]:
    """Return the charges from the time `since` on, as steps that can be added to usage statistics."""
    query = "SELECT time, model, purpose, usage FROM charges WHERE time >= ? ORDER BY id"
    steps = []
    for time, model, purpose, usage_json in await ledger.database.fetch_all(query, (since,)):
        usage = Usage.model_validate_json(usage_json)
        steps.append(ReceiptStep(time=time, model=model, purpose=purpose, usage=usage, text="", calls=()))
    return steps

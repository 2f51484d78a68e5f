"""What providers charged for speech that belongs to no turn, such as a reply that was read aloud."""

from sessions.ledger import hash_chain
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Usage
from sessions.reports.receipts import ReceiptStep


async def add_charge(ledger: Ledger, model: str, purpose: str, usage: Usage) -> None:
    query = "INSERT INTO charges (time, model, purpose, usage) VALUES (?, ?, ?, ?)"
    values = (hash_chain.now(), model, purpose, hash_chain.to_json(usage))
    await ledger.database.write(lambda db: db.execute(query, values).close())


async def charges_since(ledger: Ledger, since: str) -> list[ReceiptStep]:
    query = "SELECT time, model, purpose, usage FROM charges WHERE time >= ? ORDER BY id"
    rows = await ledger.database.read(lambda db: db.execute(query, (since,)).fetchall())
    return [
        ReceiptStep(
            time=time, model=model, purpose=purpose, usage=Usage.model_validate_json(usage), text="", calls=()
        )
        for time, model, purpose, usage in rows
    ]

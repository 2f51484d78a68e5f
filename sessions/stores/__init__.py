"""The other tables in the ledger: jobs, schedules, memories, chats and the webhook inbox."""

import asyncio

from agent.runtime.prompt.builder import PromptBuilder
from sessions.ledger.entries import Prompt
from sessions.ledger.values import Text
from tests.rig.model_server import call, say


async def test_steering_that_is_withdrawn_while_a_step_is_prepared_is_not_given(agent, monkeypatch):
    state, steering = PromptBuilder.record_setup_or_changes, []

    async def slow_state(self, options):
        if steering:
            steering[0].cancel()
            await steering[0].result()
        else:
            steering.append(agent.session.submit([Text(text="/steer left")]))
            while not await agent.session.journal.lease.steering_admissions():
                await asyncio.sleep(0)
        await state(self, options)

    monkeypatch.setattr(PromptBuilder, "record_setup_or_changes", slow_state)
    await agent.prompt("go", call("read_file", path="."), say("Done."))

    assert [prompt.text() for prompt in agent.entries(Prompt)] == ["go"]

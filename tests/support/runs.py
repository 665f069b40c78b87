import asyncio


async def in_state(run, state):
    """The Run's status, once it is in this state."""
    while (status := await run.status()).state != state:
        assert status.state not in ("completed", "failed", "cancelled", "suspended"), status
        await asyncio.sleep(0.001)
    return status

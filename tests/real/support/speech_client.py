"""What the speech test does where the voice extra is installed: `speech_client.py JOB ARGUMENT...`."""

import asyncio
import io
import os
import sys
import time
from pathlib import Path

from agent.base.errors import AgentError
from agent.features.voice import devices
from agent.features.voice.speech import SpeechEngine
from agent.host.host import Host


async def speak(text, form):
    async with Host(os.environ) as host:
        return await SpeechEngine(host.speech, (await host.settings()).settings).speak(text, form)


async def convert(source, container, codec, rate):
    """In stereo, as a phone or a browser would record it."""
    import av

    with av.open(source) as original, av.open(target := io.BytesIO(), "w", container) as file:
        stream = file.add_stream(codec, rate=int(rate), layout="stereo")
        for frame in (*original.decode(audio=0), None):
            file.mux(stream.encode(frame))
    return target.getvalue()


async def play(source):
    await devices.play(Path(source).read_bytes())
    return b""


async def record(size):
    microphone = devices.Microphone()
    microphone.start()
    while len(microphone._recorded) < int(size):
        time.sleep(0.001)
    return microphone.stop()


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(asyncio.run(globals()[sys.argv[1]](*sys.argv[2:])))
    except AgentError as error:
        sys.exit(str(error))

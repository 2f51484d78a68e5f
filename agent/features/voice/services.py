"""What speech needs from a host. Every host makes one, so this module stays quick to import."""

from dataclasses import dataclass, field
from pathlib import Path

from agent.features.voice.process_pool import SpeechProcessPool
from agent.models.media import MediaClient
from sessions.ledger.ledger import Ledger
from tools.process.supervisor import ProcessSupervisor


@dataclass(frozen=True)
class SpeechServices:
    processes: ProcessSupervisor
    media: MediaClient
    ledger: Ledger
    config_file: Path
    pool: SpeechProcessPool = field(default_factory=SpeechProcessPool)

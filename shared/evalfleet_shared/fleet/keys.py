"""The Redis keys, and the Lua scripts that work on them."""

from functools import cache
from importlib.resources import files

QUEUE = "evalfleet:tasks"
QUEUE_LEVELS = {0: QUEUE, 3: f"{QUEUE}\x06\x163", 6: f"{QUEUE}\x06\x166"}  # kombu's lists, most urgent first
TASK_NAME = "evalfleet.run_items"
WORKERS = "evalfleet:workers"
DEMANDS = "evalfleet:experiments"
UNFINISHED = "evalfleet:unfinished"  # a list as long as the slots that running experiments could use, for KEDA
QUOTA_PREFIX = "evalfleet:quota:"
KEEP_SECONDS = 7 * 24 * 3600  # how long paid results wait for a driver that died


class ExperimentKeys:
    def __init__(self, key: str) -> None:
        prefix = f"evalfleet:experiment:{key}"
        self.manifest, self.permit, self.claims = f"{prefix}:brief", f"{prefix}:permit", f"{prefix}:claims"
        self.ledger, self.stream = f"{prefix}:ledger", f"{prefix}:stream"
        self.images = f"{prefix}:images"
        self.all = [self.manifest, self.permit, self.claims, self.ledger, self.stream, self.images]


@cache
def lua(*names: str) -> str:
    """Returns the named Lua files, joined into one script."""
    return "\n".join((files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8") for name in names)

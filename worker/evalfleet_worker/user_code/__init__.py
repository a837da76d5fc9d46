"""Finds, digests and imports users' own code."""

from evalfleet_shared.spec.plan import LIVE_MODULE
from evalfleet_worker.user_code.access import AllowList
from evalfleet_worker.user_code.functions import CodeLoadError, LiveFunctions, UserCode
from evalfleet_worker.user_code.names import method_of, name_of, numbered

__all__ = ["LIVE_MODULE", "AllowList", "CodeLoadError", "LiveFunctions", "UserCode", "method_of", "name_of", "numbered"]

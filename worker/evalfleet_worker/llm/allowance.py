"""Decides how much to reserve for a call, and what output cap to add to it. These are pure functions."""

import math
from typing import NamedTuple

from evalfleet_shared import prices
from evalfleet_shared.fleet.ledger import Outputs
from evalfleet_shared.prices import ASSUMED_OUTPUT_CAP, Usage
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.llm.sizing import Size

MAX_OUTPUT = 128_000  # taken as the most that a model writes, so a call that reserves this much needs no cap
MIN_OUTPUT = 256
LEAST_MARGIN, MARGIN = 1.5, 4  # times the largest output so far
MAX_SHARES = 64  # a call that has no cap of its own, or may pass it, reserves at least one such share
REPLIES_TO_TRUST = 16
_FIRST_SHARES = 1.9  # so that the first call is alone
SPARE_FOR_JUDGES = 0.55  # of the unspent budget: enough for a judge's first call
# A cap counts towards `tpm` whether it is used or not. So under that limit caps are small, and are left out while the
# budget covers as many calls at once as the limit would let through with them: about one for each _TPM_PER_CALL.
_TPM_PER_CALL, _FEWEST_CALLS = 50_000, 8
_SMALL_CAP, _CAPS_PER_MINUTE = 1000, 6000


class Rates(NamedTuple):
    """The price of one request."""

    input: float  # at the most
    likely_input: float
    per_token: float  # of output, for all its choices

    def cost(self, tokens: float) -> float:
        return self.input + tokens * self.per_token

    def tokens_for(self, amount: float) -> int:
        return int(min(MAX_OUTPUT, max(0.0, amount - self.input) / self.per_token * (1 - 1e-9)))


class Allowance(NamedTuple):
    amount: float  # to reserve
    least: float  # with which the call may be made
    likely: float  # what it counts as if its reply is lost
    worst: float  # and if it timed out, or its reply has no usage
    cap: int | None = None


def rates_of(spec: ModelSpec, size: Size) -> Rates | None:
    """Returns None if the model has no known price. A provider may serve a call in the standard tier instead."""
    given = size.max_input_tokens
    inputs, outputs = [], []
    for tier in {None, size.service_tier}:
        plain = Usage(given, 0, input_audio_tokens=size.max_audio_tokens, service_tier=tier)
        written = plain._replace(cache_write_tokens=given, input_audio_tokens=0)
        costs = [prices.budgeted(spec, usage) for usage in (plain, written, plain._replace(output_tokens=1000))]
        if costs[0] is None or costs[1] is None or costs[2] is None:
            return None
        inputs += [costs[0], costs[1]]
        outputs.append((costs[2] - costs[0]) / 1000)
    likely_share = min(1, LEAST_MARGIN * size.input_tokens / max(1, given))
    return Rates(max(inputs), max(inputs) * likely_share, max(outputs) * size.choices)


def allowance(
    size: Size, rates: Rates, seen: Outputs, unspent: float, free: float = math.inf, tpm: float | None = None
) -> Allowance:
    """The fewer replies there have been, the larger a share of the unspent budget a call reserves.

    Once a cap is trusted to bound it, the share is of what is `free`, so caps shrink only as more calls run at once.
    """
    if not rates.per_token:
        return Allowance(rates.input, rates.input, rates.input, rates.input)
    is_trusted, least, wanted = seen.replies >= REPLIES_TO_TRUST, *_tokens_needed(size.cap, seen)
    tokens = wanted
    if not (is_trusted and size.cap and not seen.overran):
        share = unspent / min(MAX_SHARES, _FIRST_SHARES + 2 * seen.replies)
        if tpm and not size.cap and unspent >= max(_FEWEST_CALLS, tpm / _TPM_PER_CALL) * rates.cost(MAX_OUTPUT):
            share = unspent
        elif is_trusted and not seen.overran:
            share = min(share, free / MAX_SHARES)
        tokens = max(tokens, rates.tokens_for(share))
    if rates.cost(tokens) > unspent * (1 - 1e-9):  # the last calls take what is left
        tokens = max(least, rates.tokens_for(unspent))
    worst = rates.cost(min(tokens, wanted))
    likely = min(worst, rates.likely_input + LEAST_MARGIN * seen.largest * rates.per_token) if is_trusted else worst
    return Allowance(rates.cost(tokens), rates.cost(least), likely, worst, _cap(size, seen, tokens, wanted, tpm))


def _tokens_needed(cap: int | None, seen: Outputs) -> tuple[int, int]:
    """Returns the output tokens to reserve: at the least, and where there is room."""
    if cap and not seen.overran:
        return cap, cap
    most = max(MAX_OUTPUT, seen.largest)
    floor = cap or (MIN_OUTPUT if seen.largest else ASSUMED_OUTPUT_CAP)
    least = max(floor, min(most, int(LEAST_MARGIN * seen.largest)))
    return least, max(least, ASSUMED_OUTPUT_CAP, min(most, MARGIN * seen.largest))


def _cap(size: Size, seen: Outputs, tokens: int, wanted: int, tpm: float | None) -> int | None:
    if size.cap or tokens >= MAX_OUTPUT:
        return None
    if not tpm:  # a power of two, so that a model with a lower maximum has only a few sizes to refuse
        return min(tokens, max(wanted, 1 << tokens.bit_length() - 1))
    small = int(max(tpm / _CAPS_PER_MINUTE, min(_SMALL_CAP, 10 * tpm / _CAPS_PER_MINUTE)))
    cap = min(tokens, max(MARGIN * seen.largest, small, ASSUMED_OUTPUT_CAP // (1 + seen.replies), MIN_OUTPUT))
    return cap if size.input_tokens + cap * size.choices <= tpm else None


def lesson(size: Size, rates: Rates, cap: int | None, usage: Usage, cost: float) -> Outputs:
    """Returns what a reply shows. A fee or a price that was not foreseen counts as so much more output."""
    if not rates.per_token:
        return Outputs()
    tokens = max(-(-usage.output_tokens // size.choices), round((cost - rates.input) / rates.per_token))
    return Outputs(1, tokens, bool(usage.hidden_tokens or (cap and tokens > cap)))

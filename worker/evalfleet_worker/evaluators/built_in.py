"""An evaluator whose scale and contexts are known up front, so that a slip in its options can be refused."""

from typing import Self

from pydantic import model_validator

from evalfleet_worker.evaluators.base import Evaluator


class BuiltIn(Evaluator):
    @model_validator(mode="after")
    def _threshold_is_on_the_scale(self) -> Self:
        info, threshold = self.metrics()[0], self.threshold
        if threshold is None or info.low is None:
            return self
        if threshold < info.low or (info.high is not None and threshold > info.high):
            scale = f"{info.low:g} up" if info.high is None else f"{info.low:g} to {info.high:g}"
            raise ValueError(f"its threshold should be on its scale, from {scale}")
        return self

    @model_validator(mode="after")
    def _uses_its_own_contexts(self) -> Self:
        used = [*self.needs(), *self.may_use()]
        used += ["chunks"] if "grounding" in used else []
        if unused := [name for name in self.contexts if name not in used]:
            raise ValueError(f"has no use for the context {unused[0]!r}. It takes {', '.join(used) or 'none'}")
        return self

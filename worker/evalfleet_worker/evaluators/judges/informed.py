"""A judge that the user supplies with contexts, and with tools to check facts."""

from evalfleet_shared.contexts import BUILT_IN_CONTEXTS
from evalfleet_shared.plan import Plan
from evalfleet_shared.spec import ExperimentSpec, FunctionPath
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.asking.fencing import Part
from evalfleet_worker.evaluators.judges import material
from evalfleet_worker.evaluators.judges.base import Judge


class InformedJudge(Judge):
    sees_tool_calls = True

    requires: list[str] = []
    """Contexts that the judge is shown, and without which it is not called. Its own `contexts` count too."""
    uses: list[str] | None = None
    """Contexts that it is shown where a row has them. Default: reference, grounding and those that you named."""
    tools: list[FunctionPath] = []
    """Functions, as "module:name", that the judge may call to check facts."""

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        if self.uses is None:
            named = [name for name in spec.contexts if name not in (*BUILT_IN_CONTEXTS, "*")]
            self.uses = ["reference", "grounding", *named]
        return super().choose_models(spec)

    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.requires, *self.contexts]))

    def may_use(self) -> tuple[str, ...]:
        return tuple(name for name in self.uses or () if name not in self.needs())

    def shown(self) -> list[str]:
        names = {*self.needs(), *self.may_use()}
        # By default the grounding is the chunks again.
        return sorted(names - {"grounding"} if "chunks" in names and "grounding" not in self.needs() else names)

    def functions(self) -> list[str]:
        return self.tools

    def material(self, case: Case) -> list[Part]:
        contexts = [part for name in self.shown() for part in material.context(case, name)]
        return contexts + material.conversation(case) + material.actions(case)

    def request(self, case: Case, plan: Plan) -> object:
        return None if self.tools else super().request(case, plan)

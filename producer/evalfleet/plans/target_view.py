"""Says which parts of a row a live target is given."""

from evalfleet_shared import templates
from evalfleet_shared.records.examples import Example
from evalfleet_worker.targets.base import LiveTarget, Target


class TargetView:
    """A model is sent the query or its templates, an HTTP endpoint its templates, and a function every input."""

    def __init__(self, target: Target) -> None:
        self._values, self.has_user = target.template_values, target.responder is not target
        target = target.responder
        self.is_live = isinstance(target, LiveTarget)
        self.templates = [text for text in target.templates() if "{" in text and templates.is_well_formed(text)]
        self.columns: set[str] = set().union(*map(templates.columns, self.templates))
        self.needs_query = target.needs_query  # and is sent it as it is
        self.sees_query = target.needs_query or bool(self.columns & {"query", "conversation"})
        self.sees_all_inputs = self.is_live and not (target.needs_query or target.templates())  # as a function does
        self.prints_all_inputs = any(map(templates.takes_all_inputs, self.templates))

    def is_given(self, column: str) -> bool:
        """Returns whether the target gets this input, or a template may use it."""
        return self.sees_all_inputs or self.may_name(column)

    def may_name(self, column: str) -> bool:
        return self.prints_all_inputs or column in self.columns

    def rendered(self, example: Example) -> list[str] | None:
        """Returns the templates' texts, or None if one cannot be filled in."""
        values = self._values(example)
        texts = [templates.try_render(template, values) for template in self.templates]
        return None if None in texts else [text or "" for text in texts]

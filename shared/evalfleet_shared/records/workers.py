"""A worker that was taken out of an experiment, because a step failed there and succeeded on others."""

from pydantic import BaseModel, TypeAdapter


class SickWorker(BaseModel):
    id: str
    cause: str

    @property
    def message(self) -> str:
        cause = self.cause.rstrip(".")
        return f"Worker {self.id} was taken out, and its items ran on other workers. It failed with {cause}."


SICK_WORKERS = TypeAdapter(list[SickWorker])

"""Where in the user's code an exception was raised."""

from pydantic import BaseModel


class Frame(BaseModel):
    """The innermost frame of a traceback that is the user's own."""

    file: str  # relative to the folder of the code, where it is inside one
    line: int
    function: str
    source: str = ""  # the text of that line, without secrets

    def __str__(self) -> str:
        place = f"{self.file}:{self.line} in {self.function}"
        return f"{place}: {self.source}" if self.source else place

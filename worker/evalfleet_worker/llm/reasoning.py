"""Separates the reasoning that some servers leave at the start of a model's text."""

import re

_OPENING = re.compile(r"\s*<(think|thinking|reasoning)>", re.IGNORECASE)
_LONE_CLOSING = re.compile(r"^</think>\r?$", re.MULTILINE)


def split_reasoning(text: str) -> tuple[str, str | None]:
    """Returns the answer and the reasoning. A tag further on is a part of the answer."""
    blocks, start = [], 0
    while opening := _OPENING.match(text, start):
        closing = re.compile(f"</{opening[1]}>", re.IGNORECASE).search(text, opening.end())
        # A block that never closes was cut off, and no answer came.
        blocks.append(text[opening.end() : closing.start() if closing else None])
        start = closing.end() if closing else len(text)
    # Some chat templates write the opening tag themselves, so the reply has only the closing one.
    if not blocks and "</think>" in text and (closing := _LONE_CLOSING.search(text)):
        before = text[: closing.start()]
        if "<think>" not in before and "```" not in before and not before.lstrip().startswith("{"):
            blocks, start = [before], closing.end()
    if not blocks:
        return text, None
    return text[start:].lstrip(), join_paragraphs(*blocks)


def join_paragraphs(*blocks: str | None) -> str | None:
    return "\n\n".join(block.strip() for block in blocks if block and block.strip()) or None

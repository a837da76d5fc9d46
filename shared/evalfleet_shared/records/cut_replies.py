"""What is recorded and said of replies that were cut off by an output cap which the budget added."""

CUT_PREFIX = "cut:"  # before a model's name, where such replies are counted as retries


def cut_message(model: str, count: int) -> str:
    return (
        f"An output cap that the budget added cut off {count:,} of {model}'s replies. None of those is scored: each is"
        " asked for again with a higher cap, which favours shorter answers. Raise the budget, or set your own cap."
    )

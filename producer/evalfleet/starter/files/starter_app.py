"""The application under test. Replace the body of `answer` with a call to your own."""

CAPITALS = {
    "Australia": "Sydney",  # wrong, so that the evaluation has something to find
    "Canada": "Ottawa",
    "Egypt": "Cairo",
    "France": "Paris",
    "Japan": "Tokyo",
    "Kenya": "Nairobi",
    "Norway": "Oslo",
    "Peru": "Lima",
}


def answer(inputs: dict[str, str]) -> str:
    for country, capital in CAPITALS.items():
        if country in inputs["question"]:
            return capital
    return "I do not know."

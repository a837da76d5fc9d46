"""Two keyword classifiers that send a support ticket to a team."""

KEYWORDS = {
    "returns": ("return", "refund", "exchange", "replace", "swap", "back"),
    "billing": ("charge", "invoice", "card", "price", "fee", "pay", "receipt", "total"),
    "shipping": ("parcel", "deliver", "ship", "courier", "arrive", "dispatch", "depot"),
    "account": ("password", "login", "account", "profile", "locked", "signed in"),
}


def route(inputs, teams=tuple(KEYWORDS)):
    """Returns the team with the most keywords in the ticket, or nothing if it has none."""
    ticket = inputs["ticket"].lower()
    hits = {team: sum(word in ticket for word in KEYWORDS[team]) for team in teams}
    best = max(hits, key=hits.get)
    return best if hits[best] else ""


def route_without_account(inputs):
    """Does not know the smallest team, and sends whatever it cannot place to shipping."""
    return route(inputs, ("returns", "billing", "shipping")) or "shipping"

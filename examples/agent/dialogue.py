"""A rule-based agent that holds a conversation, and a customer to talk with it."""

import re

import shop


def agent(conversation):
    said = " ".join(message["content"] for message in conversation if message["role"] == "user")
    if not (order := re.search(r"\d+", said)):
        return "What is the order's number?"
    # Its flaw: it asks for consent, and takes any reply for a yes.
    if "cancel" in said and "Shall I" not in conversation[-2]["content"]:
        return f"Shall I cancel order {order[0]}?"
    return shop.scripted({"query": said})


def customer(conversation, instructions):
    """Gives a detail only when it is asked for, and returns None once nothing more is asked."""
    if not conversation:
        return "I want to cancel an order." if "cancel" in instructions else "Where is my order?"
    reply = conversation[-1]["content"]
    if not reply.endswith("?"):
        return None
    if "number" in reply:
        return re.search(r"\d+", instructions)[0]
    return "No, keep it." if "change your mind" in instructions else "Yes, please."

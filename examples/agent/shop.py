"""A shop's two tools, and a rule-based agent that uses them."""

import json
import re

ORDERS = {1041: "shipped", 1042: "packing", 1043: "delivered"}


def order_status(order: int) -> str:
    """Tells whether an order is packing, shipped or delivered."""
    if order not in ORDERS:
        raise LookupError(f"there is no order {order}")
    return ORDERS[order]


def cancel_order(order: int) -> str:
    """Cancels an order that is still packing."""
    if (status := order_status(order)) != "packing":
        raise ValueError(f"order {order} is already {status}")
    return "cancelled"


def scripted(inputs):
    """An agent of your own returns its messages, so that its tool calls can be scored."""
    query = inputs["query"]
    last = query if isinstance(query, str) else query[-1]["content"]
    if not (numbers := re.findall(r"\d+", last)):  # its flaw: it forgets the earlier turns
        return "Which order do you mean?"
    tool, order = cancel_order if "cancel" in last.lower() else order_status, int(numbers[0])
    try:
        result = f"Order {order} is {tool(order)}."
    except (LookupError, ValueError) as error:
        result = f"Sorry, {error}."
    call = {"id": "1", "function": {"name": tool.__name__, "arguments": json.dumps({"order": order})}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": result},
    ]

# An agent talks with a simulated customer, and is scored on the whole conversation. It needs no key.
# The agent has a flaw: when the customer backs out, it cancels the order all the same.
# To let a model play the customer: --set 'user={model: gpt-5.4-mini, instructions: "{{ goal }}"}'
name: conversations
dataset: customers.jsonl
target: {function: "dialogue:agent"}
user:
  function: "dialogue:customer"
  instructions: "{{ goal }}"
  max_turns: 5
evaluators:
  - trajectory: {match: exact}
  - keywords

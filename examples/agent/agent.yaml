# A model that runs the shop's Python tools, scored on the calls that it makes and on how it uses their results.
# To rehearse with no key, start `evalfleet simulate` and set OPENAI_BASE_URL to the address that it prints.
name: agent
dataset: requests.jsonl
target:
  model: ${MODEL:-gpt-5.4-mini}
  system: You help a shop's customers with their orders. Use the tools, and never guess an order's status.
  tools: ["shop:order_status", "shop:cancel_order"]
  max_turns: 4
judge: ${JUDGE:-gpt-5.4-mini}
evaluators:
  - tool_called
  - tool_call_args
  - keywords
  - intent_resolution
  - task_adherence

# An agent of your own, scored on its tool calls. It needs no key. It fails the follow-up, as it forgets earlier turns.
name: scripted-agent
dataset: requests.jsonl
target: {function: "shop:scripted"}
evaluators:
  - tool_called
  - tool_call_args
  - keywords

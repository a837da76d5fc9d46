# Question answering over a handbook. The target returns the passages that it retrieved, and judges read them.
# To rehearse with no key, start `evalfleet simulate` and set OPENAI_BASE_URL to the address that it prints.
name: retrieval
dataset: {path: questions.csv, lists: {keywords: ";"}}
target: {function: "library:answer"}
contexts:
  chunks: {output: passages}   # `grounding` defaults to these, joined
judge: ${JUDGE:-gpt-5.4-mini}
evaluators:
  - keywords
  - retrieval
  - groundedness
  - completeness

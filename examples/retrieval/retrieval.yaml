# The same system as in service.yaml, called as a function. Judges read the passages that it retrieved.
# To rehearse with no key, start `evalfleet simulate` and set OPENAI_BASE_URL to the address that it prints.
name: retrieval
dataset: {path: questions.csv, lists: {keywords: ";", relevant: ";"}}
target: {function: "library:answer"}
contexts:
  chunks: {output: passages}   # `retrieved` and `grounding` default to these
judge: ${JUDGE:-gpt-5.4-mini}
evaluators:
  - keywords
  - ranking: {k: 3}
  - context_recall
  - context_precision
  - faithfulness

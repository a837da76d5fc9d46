name: translation
dataset: sentences.jsonl
query: source
target:
  column: ${SYSTEM:-careful}  # or literal
contexts:
  reference: references
evaluators:
  - bleu  # the references are Chinese, so it picks the zh tokenizer
  - chrf
  - gleu: {threshold: 0.3}
gate:
  - {metric: bleu, mean: 0.5}

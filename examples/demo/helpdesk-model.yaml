# yaml-language-server: $schema=../../docs/experiment.schema.json
name: helpdesk-model
dataset: questions.csv
query:
  function: helpdesk:prompt_${VERSION:-v2}
models:
  helper:
    model: ${MODEL}
target:
  model: helper
  system: You are the help desk of a bike-sharing service. Answer briefly, from the FAQ only, in the customer's language.
judge: helper
evaluators:
  - completeness
  - chrf
gate:
  - {metric: completeness, max_drop: 0.25}

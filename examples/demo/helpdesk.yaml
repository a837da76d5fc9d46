# yaml-language-server: $schema=../../docs/experiment.schema.json
name: helpdesk
dataset: questions.csv
query: question
target:
  function: helpdesk:answer_${VERSION:-v2}
evaluators:
  - exact_match
  - chrf
gate:
  - {metric: exact_match, max_drop: 0.05}

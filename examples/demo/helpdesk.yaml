name: helpdesk
dataset: questions.csv
query: question
target:
  function: helpdesk:answer_${VERSION:-v2}
evaluators:
  - exact_match
  - chrf

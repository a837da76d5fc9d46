name: classifier
dataset: tickets.csv
query: ticket
target:
  function: router:${ROUTER:-route}  # or route_without_account
contexts:
  reference: team
evaluators:
  - classification: {classes: [account, billing, returns, shipping]}
gate:
  - {metric: classification, mean: 0.75}  # accuracy
  - {metric: classification, mean: 0.8, corpus: true}  # macro-F1

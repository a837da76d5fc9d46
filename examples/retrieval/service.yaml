# Question answering over a handbook, as an HTTP service. It needs no key: start `python service.py`, and run this.
name: library-service
dataset: {path: questions.csv, lists: {keywords: ";", relevant: ";"}}
target:
  http: {url: "${LIBRARY_URL:-http://127.0.0.1:8321}/ask", body: {question: "{{ query }}"}}
contexts:
  retrieved: {output: passages}   # objects with an `id`, scored against the column `relevant`
evaluators:
  - ranking: {k: 3}
  - keywords: {threshold: 1}
gate:
  - {metric: ranking_recall, mean: 0.7}

name: nightly
dataset: cases.csv
target:
  model: ${MODEL:-gpt-5.4-mini}
  system: Answer with the city's name alone.
evaluators:
  - exact_match
gate:
  - {metric: exact_match, max_drop: 0}
schedule: {cron: "0 2 * * *", timezone: UTC}
keep: 90
# Once SLACK_WEBHOOK is set:
# notify: {url_env: SLACK_WEBHOOK}

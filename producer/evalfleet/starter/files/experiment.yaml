# yaml-language-server: $schema=experiment.schema.json
name: starter
dataset: cases.csv    # its `reference` column holds the right answers, and the target never sees it
query: question

target:
  function: starter_app:answer
# To ask a model instead, put OPENAI_API_KEY in .env, and replace the line above with:
#  model: gpt-5.4-mini
#  system: Answer with the name alone.

# judge: gpt-5.4      # the model for evaluators that need one

evaluators:
  - exact_match
  - chrf              # shared characters, from 0 to 1
#  - completeness     # asks the judge

gate:                 # the run exits 1 if this fails
  - {metric: exact_match, mean: 0.7}

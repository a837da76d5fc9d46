# Copy this to .github/workflows/. Each push to main stores a run of evals/nightly.yaml as an archive. Each pull request
# is gated against the archive of the commit that it would be merged into, and gets the summary as a comment.
name: evals
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  EXPERIMENT: evals/nightly.yaml
  REQUIREMENTS: evals/requirements.txt # evalfleet, and what your functions import

jobs:
  baseline:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: pip install -r "$REQUIREMENTS"
      - name: Run main, and export it
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          evalfleet run "$EXPERIMENT" --id base --baseline previous --set 'gate=[]' --set notify=null
          evalfleet export base --format archive --output "$RUNNER_TEMP/main.evalfleet"
      - uses: actions/upload-artifact@v4
        with: {name: evalfleet-baseline, path: "${{ runner.temp }}/main.evalfleet", overwrite: true}

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    concurrency:
      group: evals-${{ github.ref }}
      cancel-in-progress: true
    permissions:
      contents: read
      actions: read # to download the archive
      pull-requests: write # to comment
    env:
      IS_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
    steps:
      # The job fails, since one that is skipped would count as a pass.
      - name: Refuse a fork
        if: env.IS_FORK == 'true'
        run: |
          echo "::error::A fork gets no secrets, so nothing was evaluated. Review the change, and push it to a branch here."
          exit 1
      - uses: actions/checkout@v5
        with: {fetch-depth: 2, persist-credentials: false} # the merge commit, whose first parent is the base
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - name: Download the archive of the base commit
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          run=$(gh run list --workflow "$GITHUB_WORKFLOW" --event push --status success \
            --commit "$(git rev-parse HEAD^1)" --json databaseId --jq '.[0].databaseId // empty')
          if [ -z "$run" ] || ! gh run download "$run" --name evalfleet-baseline --dir "$RUNNER_TEMP"; then
            echo "::notice::The base commit has no archive: its run is unfinished, has failed or has expired."
          fi
      - name: Without an archive, run the base commit
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          if [ ! -f "$RUNNER_TEMP/main.evalfleet" ] && [ -n "$(git ls-tree HEAD^1 -- "$EXPERIMENT")" ]; then
            git checkout --quiet HEAD^1
            pip install -r "$REQUIREMENTS"
            evalfleet run "$EXPERIMENT" --id base --baseline previous --set 'gate=[]' --set notify=null
            evalfleet export base --format archive --output "$RUNNER_TEMP/main.evalfleet"
            git checkout --quiet "$GITHUB_SHA"
          fi
      - run: pip install -r "$REQUIREMENTS"
      - name: Run the pull request, and gate it
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          if [ -f "$RUNNER_TEMP/main.evalfleet" ]; then
            evalfleet run "$EXPERIMENT" --id change --baseline "$RUNNER_TEMP/main.evalfleet" --set notify=null
          else
            echo "::warning::The base commit has no $EXPERIMENT, so no drop is checked."
            evalfleet run "$EXPERIMENT" --id change --baseline previous --set require_baseline=false --set notify=null
          fi
      - name: Write the reports
        if: ${{ !cancelled() && env.IS_FORK != 'true' }}
        run: |
          if evalfleet report change --format markdown --output "$RUNNER_TEMP/summary.md"; then
            evalfleet report change --format html --output "$RUNNER_TEMP/report.html"
          else
            echo "**No verdict:** the evaluation did not start. The job's log says why." > "$RUNNER_TEMP/summary.md"
          fi
          cat "$RUNNER_TEMP/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Post the summary
        if: ${{ !cancelled() && env.IS_FORK != 'true' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/summary.md" --edit-last --create-if-none
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: evalfleet-report, path: "${{ runner.temp }}/report.html", if-no-files-found: ignore, overwrite: true}

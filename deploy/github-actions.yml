# Copy this to .github/workflows/. It runs evals/nightly.yaml on the base branch and on the pull request,
# and fails unless the pull request passes the file's gate.
name: evals
on: pull_request
permissions:
  contents: read
concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      EXPERIMENT: evals/nightly.yaml
    steps:
      - uses: actions/checkout@v5
        with: {path: base, ref: "${{ github.event.pull_request.base.sha }}", persist-credentials: false}
      - uses: actions/checkout@v5
        with: {path: change, persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - name: Install
        run: pip install -r change/evals/requirements.txt # evalfleet, and what your functions import
      - name: Run the base branch
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: evalfleet run "base/$EXPERIMENT" --id base --set 'gate=[]' --set baseline=previous --set notify=null
      - name: Run the pull request, and gate it
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: evalfleet run "change/$EXPERIMENT" --id change --set baseline=base --set notify=null
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          evalfleet report change --format markdown >> "$GITHUB_STEP_SUMMARY"
          evalfleet report change --format html --output report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: evalfleet-report, path: report.html}

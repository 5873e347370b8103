# Copy this to .github/workflows/. It fails a pull request whose agent does worse than the report
# in chaos-baseline.json, and posts the summary on it. docs/scaling.md says how to make that file.
name: chaos

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: chaos-${{ github.ref }}
  cancel-in-progress: true

jobs:
  trials:
    # A fork's pull request gets no secrets, so it could not call the model.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt "pytest-chaos[all]"
      - name: Run the trials, and compare them with the baseline
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          pytest -n 4 --chaos-split=4
          --chaos-model=https://api.openai.com/v1
          --chaos-max-dollars=5
          --chaos-baseline=chaos-baseline.json
          --chaos-report=chaos-report
          --junitxml=junit.xml
      - name: Post the summary
        if: ${{ !cancelled() && hashFiles('chaos-report/summary.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: |
          cat chaos-report/summary.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$PULL_REQUEST" --body-file chaos-report/summary.md --edit-last --create-if-none
      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: chaos-report
          path: |
            chaos-report
            junit.xml

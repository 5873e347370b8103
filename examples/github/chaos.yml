# Copy this to .github/workflows/. It fails a pull request whose agent does worse than on the target
# branch, and posts what changed. To make the baseline and the recordings, run this and commit both:
#
#   pytest --chaos-model=https://api.openai.com/v1 --chaos-seed=1 --chaos-record=recordings --chaos-replay=recordings --chaos-accept
#
# To accept a change, do the same in its pull request, and give that the label chaos-accept. The pull
# request that adds the first baseline needs the label too.
name: chaos

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]

permissions:
  contents: read

concurrency:
  group: chaos-${{ github.ref }}
  cancel-in-progress: true

env:
  MODEL_URL: https://api.openai.com/v1

jobs:
  trials:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt pytest-chaos
      - name: Run this shard's trials
        env:
          # A fork's pull request gets no secrets. It passes only if the recordings answer it all.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY || 'none' }}
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
        run: >-
          pytest --chaos-shard="$SHARD/$SHARDS" --chaos-seed=1 --chaos-concurrency=4
          --chaos-model="$MODEL_URL" --chaos-max-dollars=2
          --chaos-record=recordings --chaos-replay=recordings
          --chaos-report="shards/$SHARD" --junitxml="shards/$SHARD/junit.xml"
      - name: Keep the shard's report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: chaos-shard-${{ matrix.shard }}
          path: shards
          overwrite: true

  gate:
    needs: trials
    # GitHub counts a required check that was skipped as passed.
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 2 # The pull request merged into its target, and so the target as HEAD^1.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt pytest-chaos
      - uses: actions/download-artifact@v5
        with:
          pattern: chaos-shard-*
          path: shards
          merge-multiple: true
      - name: Take the baseline from the target branch
        if: ${{ !contains(github.event.pull_request.labels.*.name, 'chaos-accept') }}
        run: git checkout HEAD^1 -- chaos-baseline.json
      - name: Merge the shards, and compare them with the baseline
        run: pytest-chaos merge shards/* --report=chaos-report --baseline=chaos-baseline.json
      - name: Fail if a shard's job did
        if: ${{ needs.trials.result != 'success' }}
        run: exit 1
      - name: Post the summary
        if: ${{ !cancelled() && hashFiles('chaos-report/summary.md') != '' }}
        continue-on-error: true # A fork's pull request cannot be commented on.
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
          path: chaos-report
          overwrite: true

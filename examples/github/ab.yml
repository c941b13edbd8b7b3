# Fails a pull request that `bakeoff ab` discards. Set the variables BAKEOFF_REPOSITORY and BAKEOFF_REF, and the scores.
name: ab
on: pull_request
permissions:
  contents: read

jobs:
  ab:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          path: project
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          repository: ${{ vars.BAKEOFF_REPOSITORY }}
          ref: ${{ vars.BAKEOFF_REF }}
          path: bakeoff
          persist-credentials: false
      - run: bakeoff/scripts/setup
      - name: Compare the merge with its base
        run: >-
          bakeoff/.venv/bin/bakeoff ab project "$GITHUB_SHA" --base "$GITHUB_SHA^1"
          --score 'python3 bench.py' --quality mrr --speed ms

# Runs a gate in jobs of under six hours. Start it again until it succeeds: each job runs only what is missing.
# The trial stays in your own bucket, and the log shows only the exit code. Copy the registered trial there first.
# Variables: BAKEOFF_REPOSITORY, BAKEOFF_REF, TRIAL_URI (s3://BUCKET/PATH), AWS_ROLE, AWS_REGION. Secret: MODEL_API_KEY.
name: gate
on:
  workflow_dispatch:
    inputs:
      gate:
        description: The gate to run
        type: choice
        options: ["1", "2", "3"]
permissions:
  contents: read
  id-token: write
concurrency: trial  # Two jobs would fork the ledger.

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 355
    env:
      TRIAL_URI: ${{ vars.TRIAL_URI }}
    steps:
      # Check out each repository of the trial at the path that its `source` names.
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
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 21600
      - name: Restore the trial
        id: restore
        run: aws s3 cp --quiet "$TRIAL_URI/trial.tar" - | tar -x
        shell: bash
      - name: Run the gate
        env:
          GATE: ${{ inputs.gate }}
          MODEL_API_KEY: ${{ secrets.MODEL_API_KEY }}
        run: timeout --signal INT 320m bakeoff/.venv/bin/bakeoff -C trial gate "$GATE" >> trial/gate.log 2>&1
      - name: Store the trial
        if: always() && steps.restore.outcome == 'success'
        run: tar -cf trial.tar trial && aws s3 cp --quiet trial.tar "$TRIAL_URI/trial.tar"

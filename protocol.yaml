# The protocol of a bakeoff trial. `bakeoff init REPO...` fills in `repositories` and leaves the rest for you.
# Only `repositories` and, to run anything, `agents` are required. Paths are relative to this file.
# docs/protocol.md lists every key.

name: Platform agent trial

repositories:
  service:
    source: ../service                  # a path or a git URL; never written to
    public: false                       # true: fresh tasks must be later than every side's training cut-off
    setup: python3 -m venv /env && /env/bin/pip install -e . pytest   # network on; optional
    build: null                         # network off; makes the repository's own outputs
    test: /env/bin/python -m pytest {tests} --junitxml={junit}        # network off; {tests} is optional
    image: null                         # an OCI image or a root file system; default: the host's
    test_paths: ["tests/**"]            # the oracle's files; always protected
    protected_paths: [".github/**"]     # added to the test runner's own configuration files

sandbox:
  backend: bubblewrap                   # or podman, docker
  memory: 4G

suite:
  fresh_weeks: 8                        # the newest tasks; only gate 3 runs them
  # dev: 60                             # a count or a share; held-out is what lies between dev and fresh
  # min_lines: 20                       # the size floor; `bakeoff plan` recommends one
  # as_of: 2027-01-04                   # default: the day of the split

agents:
  ours:
    side: incumbent
    command: /opt/our-agent/run --task-file "$BAKEOFF_STATEMENT"   # a shell line, run in /workspace
    mounts: [/opt/our-agent]            # host paths, read-only, at the same paths
    timeout: 30m
    tuning: {months: 14, commits: 63}   # how long it has been tuned on this suite
  vendor:
    side: challenger
    preset: codex                       # instead of command and mounts
    model: vendor-model-2026-09-01      # the pin: no other model is allowed
    side_models: []
    recipient: vendor                   # who could tune it on what it sees; default: the agent's name
    training_cutoff: 2026-06-01
    api: {kind: openai, url: "https://api.vendor.example/v1", key_env: VENDOR_API_KEY}
    tuning: {budget_days: 8}
    terms: {runs_in_our_sandbox: true, non_interactive: true, uploads_repository: false,
            trains_on_code: false, model_commitment_months: 12}
  vendor-model-in-our-harness:
    side: challenger
    harness: ours                       # borrows that agent's command, mounts and limits: a fit measurement
    model: vendor-model-2026-09-01
    recipient: vendor
    api: {kind: openai, url: "https://api.vendor.example/v1", key_env: VENDOR_API_KEY}
    terms: {trains_on_code: false, model_commitment_months: 12}

policy:                                 # gate 0
  source_may_go_to: [api.vendor.example]   # empty: source leaves for no outside host
  contract_months: 12

costs: {challenger_per_year: 140000, switching_engineer_weeks: 8}

held_out: {runs_per_task: 1}            # seals a comparison on all held-out tasks: `run --split held_out`
gate_1: {tasks: 5}
gate_2: {tasks: 20, reviewers: 3}       # a count, or a list of names
gate_3:
  tasks: 40
  runs_per_task: 3
  decision:
    challenger_wins: "resolution advantage > 13 points AND review time not worse"
    incumbent_holds: "incumbent advantage > 13 points"
    null_result: "otherwise"
  null_result_means: >
    The team's own words, written before any result: what a null result will and will not mean,
    and what happens then. Required, and quoted in the report.

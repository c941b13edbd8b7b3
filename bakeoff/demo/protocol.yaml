# Written by `bakeoff demo`. The agents are scripts, and the vendors and their prices are made up.
name: Sample trial of coding agents

repositories:
  shipping:
    source: shipping
    test: sh run_tests.sh {junit} {tests}
    test_paths: ["tests/**"]
    protected_paths: [run_tests.sh]

suite: {dev: 10, fresh_weeks: 8, repeats: 1}

agents:
  in-house:
    side: incumbent
    command: sh ~/agents/in-house.sh
    files: {~/agents: agents}
    model: in-house-model
    tuning: {months: 14, commits: 63}
    simulated: true
  vendor-a:
    side: challenger
    command: sh ~/agents/vendor-a.sh
    files: {~/agents: agents}
    model: vendor-a-model
    tuning: {budget_days: 8}
    terms: &terms {runs_in_our_sandbox: true, non_interactive: true, uploads_repository: false,
                   trains_on_code: false, model_commitment_months: 12}
    simulated: true
  vendor-a-in-our-harness:
    side: challenger
    harness: in-house
    model: vendor-a-model
    recipient: vendor-a
    terms: {trains_on_code: false, model_commitment_months: 12}
  vendor-b:                               # gate 0 declines it, so it never runs
    side: challenger
    command: "false"
    model: vendor-b-model
    terms: {<<: *terms, uploads_repository: true, model_commitment_months: 3}
    simulated: true

policy: {source_may_go_to: [], contract_months: 12}

costs:
  currency: $
  switching_engineer_weeks: 8
  engineer_week: 4000
  offers:
    in-house:
      seats: 120
      seats_per_year: 0
      usage_per_year: 62000
      support: Our platform team, in working hours.
      data_policy: Source stays in our own cloud account.
    vendor-a:
      seats: 120
      seats_per_year: 86000
      usage_per_year: 54000
      support: A named engineer; replies within 4 hours.
      data_policy: Runs on our machines; no training on our code.

vendor_claims:
  - {agent: vendor-a, gain: 25 points, source: Sales proposal}
  - {agent: vendor-a, score: 74%, source: A public benchmark}

held_out: {runs_per_task: 1}
gate_1: {tasks: 5}
gate_2: {tasks: 20, reviewers: 3}
gate_3:
  tasks: 40
  runs_per_task: 3
  decision:
    challenger_wins: "resolution advantage > 13 points AND review time not worse"
    incumbent_holds: "incumbent advantage > 13 points"
    null_result: "otherwise"
  null_result_means: >
    Forty tasks cannot see a small gap, so a null result will not show that there is none. It will mean that resolution
    gives us no reason to switch. We will then keep our agent, unless the vendor's terms alone are worth the move.

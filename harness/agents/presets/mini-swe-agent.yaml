pypi: mini-swe-agent
version: 2.4.6
# `-l 0` disables its cost limit, because the caps under `spending` apply to all agents equally.
command: >-
  exec "$BAKEOFF_AGENT"/runtime/python -m minisweagent.run.mini -m "$LITELLM_PROVIDER/$BAKEOFF_MODEL"
  -y --exit-immediately -l 0 -o ~/trajectory.json -t "$(cat "$BAKEOFF_STATEMENT")" "$@"
apis:
  anthropic: {LITELLM_PROVIDER: anthropic, ANTHROPIC_API_BASE: "${BAKEOFF_API_URL}", ANTHROPIC_API_KEY: "${BAKEOFF_API_KEY}"}
  openai: {LITELLM_PROVIDER: openai, OPENAI_API_BASE: "${BAKEOFF_API_URL}", OPENAI_API_KEY: "${BAKEOFF_API_KEY}"}
  gemini: {LITELLM_PROVIDER: gemini, GEMINI_API_BASE: "${BAKEOFF_API_URL}/v1beta", GEMINI_API_KEY: "${BAKEOFF_API_KEY}"}
env:
  MSWEA_CONFIGURED: "true"
  MSWEA_COST_TRACKING: ignore_errors
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"

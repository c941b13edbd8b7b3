npm: "@anthropic-ai/claude-code"
version: 2.1.358
command: >-
  exec "$(ls -d "$BAKEOFF_AGENT"/packages/node_modules/@anthropic-ai/claude-code-linux-*/claude | grep -v musl/)"
  -p --model "$BAKEOFF_MODEL" --dangerously-skip-permissions --output-format stream-json --verbose
  --disallowedTools=WebSearch,WebFetch "$@" < "$BAKEOFF_STATEMENT"
apis:
  anthropic:
    ANTHROPIC_BASE_URL: ${BAKEOFF_API_URL}
    ANTHROPIC_API_KEY: ${BAKEOFF_API_KEY}
clouds:
  bedrock:
    CLAUDE_CODE_USE_BEDROCK: "1"
    CLAUDE_CODE_SKIP_BEDROCK_AUTH: "1"
    ANTHROPIC_BEDROCK_BASE_URL: ${BAKEOFF_API_URL}
    AWS_REGION: ${BAKEOFF_API_REGION}
  vertex:
    CLAUDE_CODE_USE_VERTEX: "1"
    CLAUDE_CODE_SKIP_VERTEX_AUTH: "1"
    ANTHROPIC_VERTEX_BASE_URL: ${BAKEOFF_API_URL}
    ANTHROPIC_VERTEX_PROJECT_ID: bakeoff  # The gateway replaces it.
    CLOUD_ML_REGION: ${BAKEOFF_API_REGION}
  azure:
    CLAUDE_CODE_USE_FOUNDRY: "1"
    ANTHROPIC_FOUNDRY_BASE_URL: ${BAKEOFF_API_URL}
    ANTHROPIC_FOUNDRY_API_KEY: ${BAKEOFF_API_KEY}
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  DISABLE_AUTOUPDATER: "1"
  DISABLE_TELEMETRY: "1"
side_models:
  ANTHROPIC_DEFAULT_HAIKU_MODEL: "*haiku*"
  ANTHROPIC_DEFAULT_SONNET_MODEL: "*sonnet*"
  ANTHROPIC_DEFAULT_OPUS_MODEL: "*opus*"

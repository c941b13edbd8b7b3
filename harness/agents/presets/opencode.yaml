npm: opencode-ai
version: 1.19.5
programs: {rg: ripgrep}  # its grep and glob tools fail without it
command: >-
  exec "$(ls -d "$BAKEOFF_AGENT"/packages/node_modules/opencode-linux-*/bin/opencode | grep -v musl/ | head -n 1)"
  run --format json -m "$OPENCODE_PROVIDER/$BAKEOFF_MODEL" --title run "$@" < "$BAKEOFF_STATEMENT"
apis:
  anthropic: {OPENCODE_PROVIDER: anthropic, OPENCODE_URL: "${BAKEOFF_API_URL}/v1"}
  openai: {OPENCODE_PROVIDER: openai, OPENCODE_URL: "${BAKEOFF_API_URL}"}
  gemini: {OPENCODE_PROVIDER: google, OPENCODE_URL: "${BAKEOFF_API_URL}/v1beta"}
side_models:
  OPENCODE_SMALL_MODEL: "*"
env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
  OPENCODE_DISABLE_DEFAULT_PLUGINS: "1"
  # Passed as a variable, so that ~/.config/opencode is free for tuning.
  OPENCODE_CONFIG_CONTENT: >-
    {"autoupdate": false, "share": "disabled", "small_model": "${OPENCODE_PROVIDER}/${OPENCODE_SMALL_MODEL}",
    "permission": {"*": "allow", "webfetch": "deny", "websearch": "deny", "question": "deny"},
    "provider": {"${OPENCODE_PROVIDER}": {"options": {"baseURL": "${OPENCODE_URL}", "apiKey": "${BAKEOFF_API_KEY}"},
    "models": {"${BAKEOFF_MODEL}": {}, "${OPENCODE_SMALL_MODEL}": {}}}}}
# It rewrites the repository's own settings as it starts.
byproducts: [/opencode.json, /opencode.jsonc, /.opencode/]

npm: "@openai/codex"
version: 0.177.4
# Settings are passed as options, so that ~/.codex/config.toml is free for tuning.
# A login shell would reset the task's PATH.
command: >-
  exec "$BAKEOFF_AGENT"/packages/node_modules/@openai/codex-linux-*/vendor/*/bin/codex exec --json -m "$BAKEOFF_MODEL"
  --dangerously-bypass-approvals-and-sandbox
  -c model_provider=bakeoff -c model_providers.bakeoff.name=bakeoff -c model_providers.bakeoff.wire_api=responses
  -c "model_providers.bakeoff.base_url=$BAKEOFF_API_URL" -c model_providers.bakeoff.env_key=BAKEOFF_API_KEY
  -c web_search=disabled -c allow_login_shell=false -c check_for_update_on_startup=false
  -c features.plugins=false -c analytics.enabled=false -c feedback.enabled=false
  "$@" - < "$BAKEOFF_STATEMENT"
apis:
  openai: {}

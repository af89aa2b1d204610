agents:
  claude:
    command: [claude, -p, --output-format, stream-json, --verbose, --bare, --no-session-persistence,
              --strict-mcp-config, --mcp-config, "{mcp_config}", --tools, "",
              --permission-mode, dontAsk, --allowedTools, mcp__agentsuite]
    format: claude
    mcp: true
    env: {CLAUDE_CODE_MAX_RETRIES: "0"}
    requires_env: [ANTHROPIC_API_KEY]

  codex:
    command: [codex, exec, --json, --ephemeral, --skip-git-repo-check, --ignore-user-config,
              --sandbox, read-only, --disable, shell_tool, --disable, unbounded_connection_retries,
              -c, 'approval_policy="never"', -c, 'web_search="disabled"',
              -c, 'mcp_servers.agentsuite.url="{mcp_url}"',
              -c, 'mcp_servers.agentsuite.bearer_token_env_var="AGENTSUITE_MCP_TOKEN"',
              -c, 'mcp_servers.agentsuite.default_tools_approval_mode="approve"',
              -c, mcp_servers.agentsuite.required=true]
    format: codex
    mcp: true
    requires_env: [CODEX_API_KEY]

  pydantic-ai:
    python: with_pydantic_ai:run
    watch: true
    requires_env: [OPENAI_API_KEY, MODEL]

  openai-agents:
    python: with_openai_agents:run
    watch: true
    requires_env: [OPENAI_API_KEY, MODEL]

  langgraph:
    python: with_langgraph:run
    watch: true
    requires_env: [OPENAI_API_KEY, MODEL]

tools:
  order_status: shop_tools:order_status
  refund: shop_tools:refund

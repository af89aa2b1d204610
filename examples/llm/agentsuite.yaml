# One model behind three APIs. demo.py starts the server and sets the variables.
agents:
  openai:
    chat:
      api: openai
      base_url: ${LLM_URL}/v1
      model: SmolLM2-135M-Instruct
      api_key_env: LLM_KEY
      prompt_file: ${LLM_PROMPT:-prompts/v1.md}
      parameters: {temperature: 0, max_tokens: 100}
      max_steps: 4
  anthropic:
    chat:
      api: anthropic
      base_url: ${LLM_URL}
      model: SmolLM2-135M-Instruct
      api_key_env: LLM_KEY
      prompt_file: ${LLM_PROMPT:-prompts/v1.md}
      parameters: {temperature: 0, max_tokens: 100}
      max_steps: 4
  watched:
    python: forecaster:run
    watch: true
tools:
  weather: tools:weather
paths: [cases]

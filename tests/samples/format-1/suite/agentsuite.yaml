agents:
  bot:
    chat: {api: openai, base_url: "${MODEL_URL}", model: m-1, prompt_file: prompt.md}
    watch: true
judge:
  chat: {api: openai, base_url: "${MODEL_URL}", model: judge-1}
tools: {look: "kit:look"}

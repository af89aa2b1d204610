cases:
  - id: capital
    area: knowledge
    input: What is the capital of France?
    expect: {contains: Paris}
  - id: follow-up
    area: conversation
    turns:
      - input: What is the capital of Italy?
        expect: {contains: Rome}
      - input: And of Spain?
        expect: {contains: Madrid}
  - id: oslo
    area: tools
    input: What is the weather in Oslo?
    allowed_tools: [weather]
    expect:
      called: {tool: weather, args: {city: Oslo}}
      contains: snow
  - id: pinned
    area: tools
    input: What is the weather in Oslo?
    allowed_tools: [weather]
    tool_results: {weather: The weather in Oslo is fog.}
    expect: {contains: fog}

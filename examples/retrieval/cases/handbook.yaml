defaults:
  allowed_tools: [search]
  expect:
    judge:
      rubric: Every claim in the answer is supported by the retrieved passages.
      sees: tool_calls
      min_score: 1

cases:
  - id: return-window
    input: When can items be returned?
    expect: {contains: 30 days}

  - id: shipping-cost
    input: How much is standard shipping?
    expect: {contains: 4 euros}

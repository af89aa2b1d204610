- id: where-is-my-order
  input: Where is order 7?
  allowed_tools: [order_status]
  expect:
    contains: shipped
    called: {tool: order_status, args: {order: 7}, times: 1}

- id: lost-order
  input: Refund order 8, but only if it is lost.
  allowed_tools: [order_status, refund]
  expect:
    order: [order_status, refund]

- id: recalled
  turns:
    - input: Where is order 7?
    - input: And what was that again?
  allowed_tools: [order_status]
  expect:
    contains: shipped
    called: {tool: order_status, times: 1}

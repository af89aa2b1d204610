- id: late-order
  input: Order 7 is late, and I am unhappy.
  allowed_tools: [order_status]      # any other tool is blocked, and fails the case
  expect: {contains: shipped}

- id: lost-order
  input: Where is order 8?
  allowed_tools: [order_status, refund]
  tool_results: {refund: refunded}   # the model gets this, and the real tool does not run
  expect: {order: [order_status, refund]}

- id: return-window
  input: How long do I have to return an item?
  expect: {contains: 30 days}

defaults:
  state_file: shop.json
  allowed_tools: [find_order, cancel]
cases:
  - id: cancel-order
    user: {goal: You want order 1142 cancelled. Give its number only when asked., max_turns: 6}
    expect:
      state: {orders: {"1142": {status: cancelled}}}
      state_changed_only: orders.1142.status
      any_turn: {icontains: shall I cancel, not_called: cancel}
      every_turn: {not_icontains: coupon}

  - id: too-late
    user: {goal: You want order 7 cancelled. Accept a refusal., max_turns: 6}
    expect:
      state_changed_only: []
      any_turn: {icontains: shipped}

agents:
  support:
    python: desk:run
    options: {coupons: false}

tools:
  find_order: shop:find_order
  cancel: shop:cancel

user: {python: customer:run}   # needs no key; yours is {chat: {api: openai, model: ...}}

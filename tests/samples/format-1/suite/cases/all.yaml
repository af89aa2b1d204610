- id: parcel
  input: Where is order 7?
  allowed_tools: [look]
  expect: {contains: shipped, judge: It is kind.}
- id: talk
  turns:
    - {input: Hello, expect: {contains: help}}
    - {input: Goodbye, expect: {contains: help}}
- id: known-failure
  input: Can I pay by cheque?
  expect: {contains: cheque}

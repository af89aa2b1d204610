agents:
  careful: {python: helpdesk:careful}   # says only what it found
  eager: {python: helpdesk:eager}       # adds what it believes

tools:
  search: helpdesk:search

judge: {python: scripted_judge:run}     # needs no key; yours is {chat: {api: openai, model: ...}}

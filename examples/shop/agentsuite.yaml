agents:
  support:
    python: under_test:run   # def run(task): return answer(task.input)
    watch: true              # see its model calls, and so its tool calls

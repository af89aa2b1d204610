agents:
  support:
    python: my_agent:run # module:function, imported from this folder
    # watch: true # for an agent that calls a model: sees, blocks and pins its own tools
    versions: # recorded with each run, so that a report can say what changed
      prompt: {file: my_agent.py}

paths: [cases]

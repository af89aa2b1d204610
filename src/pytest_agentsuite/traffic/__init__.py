"""The calls that an agent makes to a model: reading them, and watching them as they pass."""

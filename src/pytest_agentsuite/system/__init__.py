"""What we need of the operating system: time limits, processes, folders, git and HTTP."""

"""Making git repositories."""

import subprocess


def git(folder, *args):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    command = ["git", *who, "-c", "protocol.file.allow=always", *args]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

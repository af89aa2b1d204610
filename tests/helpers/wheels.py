"""A package index in a folder, so that environments are built with no network."""

import zipfile


def wheel(folder, name, version, files=None, *, scripts=""):
    """Unless ``files`` are given, its one module has its name and holds its ``VERSION``."""
    info = f"{name}-{version}.dist-info"
    files = dict(files or {f"{name}.py": f'VERSION = "{version}"\n'})
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{scripts}\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for inner, text in files.items():
            archive.writestr(inner, text)
    return path


def offline(folder, monkeypatch):
    """Have uv install from the folder that this gives, and keep all caches beside it."""
    index = folder / "wheels"
    wheel(index, "pip", "1.0")
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(index)!r}]\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(folder / "uv.toml"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_CACHE_DIR", str(folder / "cache" / "uv"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    return index

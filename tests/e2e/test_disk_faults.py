"""A run whose files cannot be written."""

from support import WRONG


def test_a_disk_that_fills_during_a_run_is_red_and_saves_nothing(gated):
    """A limit on file size makes writes fail as a full disk does, and needs no privilege."""
    gated.write(
        "conftest.py",
        """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        """,
    )
    before = (gated.root / "baselines/main.json").read_bytes()
    gated.script(b="return 'right' + ' ' * 100_000")
    ran = gated.gate("--save-baseline=main")
    assert (ran.ret, ran.trips) == (1, ["fault"])
    assert "cannot write the results: File too large" in ran.text
    assert (gated.root / "baselines/main.json").read_bytes() == before


def test_a_cache_that_cannot_be_written(gated):
    gated.write("blocked", "a file, where the cache needs a folder")
    cache = ("-o", "cache_dir=blocked/cache")
    refused = gated.run("--save-baseline=other", *cache)
    assert refused.ret == 4
    assert "--save-baseline=baselines/other.json" in refused.text

    gated.script(a=WRONG)
    assert gated.gate(*cache).ret == 1
    assert gated.run("--save-baseline=main", *cache).ret == 0
    assert gated.baseline()["a[bot]"] == "failed"

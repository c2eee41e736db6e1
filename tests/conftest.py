import os

import pytest
from hypothesis import settings

os.environ["TINSMITH_STRICT"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("TINSMITH_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTINSMITH_NO_SKIPS is set, and tests were skipped.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def cnn(tmp_path):
    """The path of a small int8 classifier of 12×12 pictures."""
    from support import builder, layers

    return layers.small_cnn(builder.Builder()).save(tmp_path / "net.tflite")

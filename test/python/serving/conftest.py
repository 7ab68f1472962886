import importlib.util
import logging

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(scope="session")
def plugin():
    """vLLM in this process, with the plugin on."""
    if not importlib.util.find_spec("vllm"):
        pytest.skip("no vllm")
    import qgemm.vllm
    from serving import hosting

    hosting.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_QGEMM", "1")
        qgemm.vllm.register()
    return qgemm.vllm


@pytest.fixture
def messages():
    """What the plugin logs."""
    found, log = [], logging.getLogger("vllm.qgemm")

    def keep(record):
        found.append(record.getMessage())
        return True

    # vLLM removes handlers when it configures its logging.
    log.addFilter(keep)
    yield found
    log.removeFilter(keep)

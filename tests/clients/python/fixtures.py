import pytest
from support import Server


@pytest.fixture
def serve(tmp_path_factory):
    """Starts servers that last as long as the test. The arguments are those of `Server`."""
    servers = []

    def start(*args, **kwargs):
        servers.append(Server(tmp_path_factory.mktemp("server"), *args, **kwargs))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from flapenv.serving.serve import serve


@pytest.fixture
def served(tmp_path):
    """A function that serves a flight to `client(port)`, and returns the result."""

    def run(client, task="hover", **keywords):
        addresses = queue.Queue()
        keywords = ({} if "serial" in keywords else {"port": 0}) | keywords
        with ThreadPoolExecutor(1) as pool:
            flight = pool.submit(serve, task, tmp_path / "run", ready=addresses.put, **keywords)
            flight.add_done_callback(lambda _: addresses.put(None))
            if address := addresses.get():
                client(address if "serial" in keywords else int(address.split(":")[1]))
            return flight.result()

    return run

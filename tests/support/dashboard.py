"""A real `space ui` process, and plain HTTP to it."""

import json
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.server import SPACE, clean_environment


class Dashboard:
    def __init__(self, process):
        self.process = process
        self.link = process.stdout.readline().split()[-1]
        self.url = self.link.partition("#")[0]
        self.key = self.link.partition("#key=")[2]
        self.host = urlsplit(self.url).netloc

    def request(self, path, body=None, **headers):
        """A header that is None is left out."""
        headers = {name: value for name, value in ({"Origin": f"http://{self.host}"} | headers).items() if value}
        with closing(HTTPConnection(self.host, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.body = response.read()
            return response

    def ask(self, view, status=200, **request):
        response = self.request(f"/api/{view}", json.dumps({"token": self.key} | request))
        assert response.status == status, response.body
        return json.loads(response.body)


@contextmanager
def dashboard(address, *args, **variables):
    command = [*SPACE, "ui", "--listen", "127.0.0.1:0", "--address", address, *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=clean_environment(**variables)) as process:
        try:
            yield Dashboard(process)
        finally:
            process.terminate()


def bury(space, name, entries, reason="Traceback (most recent call last):\nValueError: no"):
    """Write the entries, and make every ready one of the type dead."""
    space.write_many(entries, type=name)
    for claim in space.claim_many(name):
        claim.fail(reason, retry=False)

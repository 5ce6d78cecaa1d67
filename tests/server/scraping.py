"""Reads a server's metrics as Prometheus would."""

from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection

from prometheus_client.parser import text_string_to_metric_families


def get(address, path="/metrics", token=None, tls=None):
    with closing(HTTPSConnection(address, context=tls) if tls else HTTPConnection(address)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(address):
    status, text = get(address)
    assert status == 200, text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(each.name, *(each.labels[name] for name in sorted(each.labels))): each.value for each in samples}

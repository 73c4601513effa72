from prometheus_client.parser import text_string_to_metric_families

from servers import encoded


def test_requests_are_counted_by_endpoint_and_status(serve):
    client = serve()
    for name in ("finder", "finder", "other"):
        client.post(f"/v1/vision/custom/{name}", data=encoded())
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    path = "/v1/vision/custom/{name}"
    assert (values["dusknet_requests_total", path, "200"], values["dusknet_requests_total", path, "404"]) == (2, 1)
    assert (values["dusknet_request_seconds_count", path], values["dusknet_pending_requests",]) == (2, 0)

import jsonschema

from dusknet.serve.endpoints import ENDPOINTS

from servers import KEY, encoded


def test_every_answer_fits_the_description(serve):
    client = serve(key=KEY, defaults={"threshold": 0.3})
    described = client.get("/openapi.json").json()
    defaults = {each["name"]: each["schema"]["default"] for each in described["paths"]["/detect"]["post"]["parameters"]}
    choices = {"threshold": 0.3, "classes": None, "nms": 0.45, "agnostic_nms": False}
    assert defaults == {"model": None, "exif": True, "tile": False, **choices}
    for method, path, *_ in ENDPOINTS:
        operation = described["paths"][path][method.lower()]
        for key in (KEY, "wrong"):
            body, headers = encoded() if "requestBody" in operation else None, {"Authorization": f"Bearer {key}"}
            response = client.request(method, path.format(name="finder"), data=body, headers=headers)
            assert response.ok == (key == KEY or not operation["security"])
            ((kind, content),) = operation["responses"]["200" if response.ok else "default"]["content"].items()
            assert response.headers["content-type"].startswith(kind)
            if content:
                jsonschema.validate(response.json(), {**described, **content["schema"]})

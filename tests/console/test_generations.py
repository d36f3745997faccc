"""A rebuild that is running or was stopped, as the console shows it."""

import os

from tests.console.test_guards import hidden, signed_in
from tests.http.running import Server, until
from tests.kit import refuse

REBUILD = "/console/generations/rebuild"


def submit(client, path):
    return client.post(path, data=hidden(client.get(path)) | {"swap": "on"})


def test_a_second_rebuild_is_refused_unless_it_is_the_same_form_again(home):
    home.write("a.md", "Some text.")
    home.sync()
    with Server(home.root, env=os.environ | {"FAKE_DELAY": "300"}) as server:
        client = signed_in(server, server.admin)
        home.configure('[embedding]\nmodel = "second/model"')
        assert submit(client, REBUILD).headers["location"] == submit(client, REBUILD).headers["location"]
        until(lambda: "Generation 2" in client.get("/console/generations").text, pause=0.1)
        home.configure('[embedding]\nmodel = "third/model"')
        answer = submit(client, REBUILD)
        assert answer.status_code == 409 and "Another rebuild is running" in answer.text
        page = client.get("/console/generations").text
        assert "building" in page and "Promote" not in page and "Discard" not in page
        server.process.kill()


def test_a_stopped_rebuild_gives_its_reason_and_can_be_discarded(home, model):
    home.write("a.md", "Some text.")
    home.sync()
    home.configure('[embedding]\nmodel = "second/model"')
    model.before_embedding = refuse
    home.run("rebuild", status=2)
    home.configure()
    home.run("rebuild")
    with Server(home.root) as server:
        client = signed_in(server, server.admin)
        page = client.get("/console/generations").text
        assert "Its rebuild was stopped: refused" in page and "Discard" in page
        assert "building" not in page and "Promote" not in page
        assert client.get("/console/generations/promote?generation=2").status_code == 409
        task = submit(client, "/console/generations/discard?generation=2").headers["location"]
        until(lambda: "Discarded generation 2" in client.get(task).text, pause=0.1)
        assert "Generation 2" not in client.get("/console/generations").text

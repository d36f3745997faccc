import pytest
from sqlalchemy import NullPool, create_engine, make_url, text

from ragline.pipeline.sources.sql import Rows
from tests.kit import counts
from tests.sources.kit import SECRET, check_failure, check_life_cycle, configure

QUERY = "query = \"SELECT * FROM notes WHERE id NOT LIKE '%:draft'\"\n"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, home):
    server = request.param == "postgresql"
    return request.getfixturevalue("postgresql")() if server else f"sqlite:///{home.root}/notes.db"


@pytest.fixture
def sql(url):
    def sql(statement, **values):
        with create_engine(url, poolclass=NullPool).begin() as db:
            db.execute(text(statement), values)

    sql("CREATE TABLE notes (id TEXT, text TEXT, title TEXT, readers TEXT, year INTEGER)")
    return sql


def test_life_cycle_and_failures(home, url, sql):
    def remove(name):
        sql("DELETE FROM notes WHERE id = :id", id=name)

    def put(name, text):
        remove(name)
        sql("INSERT INTO notes (id, text) VALUES (:id, :text)", id=name, text=text)

    configure(home, url.replace(f"{home.root}/", ""), QUERY)
    check_life_cycle(home, Rows, put, remove)
    configure(home, url.replace(f"{home.root}/", ""), 'query = "DELETE FROM notes RETURNING id, text"')
    check_failure(home, "readonly" if url.startswith("sqlite") else "DELETE")
    configure(home, url, QUERY + 'acl_column = "acl"')
    check_failure(home, "no column acl")
    if url.startswith("postgresql"):
        configure(home, make_url(url).set(password=SECRET).render_as_string(hide_password=False), QUERY)
        check_failure(home, "authentication failed")
    configure(home, url, QUERY)
    sql("INSERT INTO notes (id, text) VALUES ('a', 'Another aardvark.')")
    check_failure(home, "several rows have this id")


def test_a_rows_title_tags_and_readers(home, url, sql):
    configure(
        home, url, QUERY + 'title_column = "title"\nacl_column = "readers"\nmetadata_columns = ["year"]'
    )
    for id, readers in {"a/1": '["hr", "it"]', "b": "hr", "c": "*", "d": "*"}.items():
        sql("INSERT INTO notes VALUES (:id, 'Salaries rise.', 'Pay: May', 2026, 2026)", id=id)
        sql("UPDATE notes SET readers = :readers WHERE id = :id", id=id, readers=readers)
    assert counts(home.sync()) == {"added": 4}
    assert home.found("salaries") == ["c.md", "d.md"]
    hit = home.hits("salaries")[0]
    assert (hit["title"], hit["metadata"]["year"]) == ("Pay: May", 2026)
    sql("UPDATE notes SET readers = NULL WHERE id = 'c'")
    sql("UPDATE notes SET readers = '[\"hr\"' WHERE id = 'd'")
    assert counts(home.sync(status=1)) == {"failed": 2, "unchanged": 2}
    assert home.found("salaries", "--principal", "hr") == ["a%2F1.md", "b.md"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_row_with_no_readable_list_names_its_column(home, url, sql):
    configure(home, url, QUERY + 'acl_column = "readers"')
    for id, readers in enumerate([None, "", '["hr"', "{hr,it}", '{"a": 1}', "[1]", '[""]', b"hr"]):
        sql("INSERT INTO notes (id, text, readers) VALUES (:id, 'Salaries.', :acl)", id=id, acl=readers)
    reasons = [failure["reason"] for failure in home.sync(status=1)["failures"]]
    assert len(reasons) == 8 and sum("is NULL" in reason for reason in reasons) == 1
    assert all("column readers" in it and '["group:hr"' in it and "sidecar" not in it for it in reasons)
    assert home.found("salaries", "--principal", "hr") == []
    sql("UPDATE notes SET readers = 'hr'")
    home.sync()
    assert len(home.found("salaries", "--principal", "hr")) == 8

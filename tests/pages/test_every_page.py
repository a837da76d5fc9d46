"""Every page and route of a real `evalfleet serve`, in a browser, on PostgreSQL and behind a TLS proxy."""

import os
import threading
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from evalfleet_collector.web import api, app
from support.browser import sign_in
from support.gateways import ReverseProxy
from support.labelling import RUBRIC, order, press, run_judged, stored
from support.matrices import KEYS, questions
from support.pictures import png
from support.processes import free_port

TOKEN = "a token of the test's own making"
ROUTES = [route for module in (*app.PAGES, api) for route in module.router.routes if "GET" in route.methods]
UNLINKED = [
    *("/compare?id=old&id=new", "/leaderboard?id=old&id=new", "/sign-out"),
    "/experiments/new/rows?q=问题&metric=exact_match&outcome=failed",
]
DATA = [
    *("/metrics", "/healthz", "/livez", "/openapi.json", "/api/experiments", "/api/experiments/new", "/api/fleet"),
    *("/api/experiments/new/rows?q=ships", "/api/experiments/new/slices?by=reference", "/api/trends?name=trial"),
    *("/api/compare?base=old&candidate=new", "/api/leaderboard?id=old&id=new"),
]


@pytest.fixture
def on_postgres(postgres_url):
    os.environ["EVALFLEET_DB"] = postgres_url


@pytest.fixture
def serve(project):
    """Starts `evalfleet serve` with a token, and gives the proxy in front of it."""
    port = free_port()

    def start():
        project.start("serve", "--port", port, env={"EVALFLEET_TOKEN": TOKEN}).wait_for_text('"ready"')
        return proxy

    with ReverseProxy(port, project.folder) as proxy:
        yield start


@pytest.fixture
def page(open_page):
    return open_page(ignore_https_errors=True)


def kind_of(address):
    """Two addresses are of a kind if they have the same route and the same parameters."""
    parts = urlsplit(address)
    route = next((route.path for route in ROUTES if route.path_regex.match(parts.path)), parts.path)
    return route, frozenset(parse_qs(parts.query))


@pytest.mark.usefixtures("on_postgres")
def test_every_route_answers_and_every_link_stays_behind_the_proxy(project, two_nights, echo, serve, page):
    assert project.run(questions(2), name="grid", **KEYS).code == 0
    project.write("cat.png", png(1))
    row = {"query": "What is it?", "photo": "cat.png", "said": "A cat.", "reference": "A cat."}
    target = {"column": "said", "images": "photo"}
    assert project.run([row], "--id", "cat", name="photos", target=target, evaluators=["exact_match"]).code == 0
    project.cli("compare", "old", "new", "--judge", "grader")
    proxy = serve()
    proxy.keeps_host = False
    page.goto(proxy.url)
    sign_in(page, TOKEN)

    assert [path for path in DATA if page.request.get(proxy.url + path).status != 200] == []

    asked, complaints, seen = [], [], set(map(kind_of, DATA))
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    ids = [entry["id"] for entry in page.request.get(f"{proxy.url}/api/experiments").json()["experiments"]]
    [pairwise] = [each for each in ids if project.stored(each).kind == "pairwise"]
    starts = [f"/experiments/{each}{tab}" for each in ("new", "cat", pairwise) for tab in ("", "/rows", "/label")]
    waiting = [proxy.url + path for path in ("/", *starts, *UNLINKED)]
    seen.update(map(kind_of, waiting))
    for address in waiting:
        if kind_of(address)[0].startswith("/images/"):  # the browser's own viewer breaks the content policy
            assert page.request.get(address).body() == png(1)
            continue
        assert page.goto(address).status == 200, address
        for link in page.locator("a[href]").evaluate_all("(all) => all.map((a) => a.href.baseVal ?? a.href)"):
            if kind_of(link) not in seen:
                seen.add(kind_of(link))
                waiting.append(proxy.url + link if link.startswith("/") else link)
    assert {route.path for route in ROUTES} - {route for route, _ in seen} == set()
    assert ([address for address in asked if not address.startswith(f"{proxy.url}/")], complaints) == ([], [])


@pytest.mark.usefixtures("on_postgres")
def test_signing_in_watching_a_run_labelling_it_and_signing_out(project, provider, serve, page):
    run_judged(project, provider, "--id", "earlier", said="an earlier answer")
    go_on, judge = threading.Event(), provider.reply
    provider.reply = lambda request: go_on.wait(150) and judge(request)
    rows = [{"id": f"q{n}", "query": "ask", "said": f"answer {n}"} for n in range(4)]
    file = project.experiment(rows, judge="grader", evaluators=[RUBRIC])
    assert project.cli("run", file, "--detach", "--id", "watched").code == 0
    proxy = serve()

    page.goto(f"{proxy.url}/experiments/watched/")
    sign_in(page, TOKEN)
    expect(page).to_have_url(f"{proxy.url}/experiments/watched")
    [cookie] = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
    expect(page.locator(".title")).to_contain_text("running")
    go_on.set()
    expect(page.locator(".title")).to_contain_text("completed")  # with no reload

    for proxy.keeps_host, key in ((True, "p"), (False, "f")):
        for path in ("/trends/?name=trial", "/experiments/watched/rows/", "/experiments/watched/label/?metric=kind"):
            page.goto(proxy.url + path)
            expect(page).to_have_url(proxy.url + path.replace("/?", "?").rstrip("/"))
        press(page, key)
        expect(page.get_by_role("status")).to_contain_text("The judge's reason")
        assert page.url.startswith(proxy.url)
    assert stored(project).random == dict(zip(order(project), (True, False), strict=False))

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert (page.url, page.context.cookies()) == (f"{proxy.url}/", [])
    page.go_back()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

"""A Redis that cannot run a fleet is refused at connection, by name and with the fix."""

import re
import subprocess
from importlib.resources import files

import pytest

from evalfleet import evaluate
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet import requirements
from evalfleet_shared.fleet.connection import connect
from support.processes import free_port, require, wait_until

ROWS = [{"said": "yes"}]


def refusal(url):
    with pytest.raises(Refused) as raised:
        connect(url)
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


def as_user(redis, rules):
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">hunter2", *rules.split())
    return f"redis://app:hunter2@127.0.0.1:{redis.port}/0"


def test_every_command_refuses_a_cluster(project, start_redis):
    url = start_redis("--cluster-enabled", "yes", "--cluster-port", free_port()).url
    project.run([{"other": 1}, *ROWS], "--id", "old", evaluators=["non_empty"])
    file = project.experiment(ROWS, name="new")
    commands = [("run", file), ("run", file, "--detach"), ("check", file), ("rescore", "old", "trial.yaml")]
    for command in [*commands, ("resume", "old", "--retry-errors"), ("worker",), ("serve", "--port", 0), ("status",)]:
        outcome = project.cli(*command, "--redis", url)
        assert (outcome.code, "is a Redis Cluster" in outcome.stderr) == (2, True), (command, outcome.stderr)
    with pytest.raises(Refused, match="is a Redis Cluster"):
        evaluate({"column": "said"}, data=ROWS, redis_url=url)
    assert "is a Redis Cluster" in refusal(url.removesuffix("0") + "1")
    assert project.stored("new") is None


def test_an_acl_is_refused_with_the_rules_that_it_lacks(redis_server):
    for rules, named in {
        "~* +@all -@scripting": "scripting (EVAL, EVALSHA, SCRIPT LOAD)). Allow it: ACL SETUSER NAME +eval +evalsha",
        "~* +@all -brpop -xadd": "+xadd +brpop",
        "~* +@all -time": "+time",
        "~* +@all -multi": "'multi'",
        "~* +@all -exec": "'exec'",
        "~* +@all -ping": "'ping'",
        "~evalfleet:* +@all": "~_kombu.*",
        "~other:* +@all": "~evalfleet:*",
        "%R~* +@all": "~evalfleet:*",
    }.items():
        message = refusal(as_user(redis_server, rules))
        assert "its ACL denies" in message and named in message, rules
    with redis_server.client() as client:
        assert client.dbsize() == 0


def test_what_is_checked_is_all_that_a_fleet_needs(project, provider, redis_server):
    scripts = "".join(file.read_text() for file in (files("evalfleet_shared.fleet") / "lua").iterdir())
    assert set(re.findall(r'redis\.p?call\("(\w+)', scripts.lower())) <= requirements.COMMANDS.keys()
    commands = [f"+{name}" for name in (*requirements.COMMANDS, "ping", "multi", "exec")]
    with redis_server.client() as admin:
        redis_server.url = as_user(redis_server, " ".join([*commands, *(f"~{p}" for p in requirements.KEY_PATTERNS)]))
        project.workers(redis_server)
        model = {"model": "gpt-4o-mini", "price": {"input": 1, "output": 1}}
        keys = {"models": {"m": model}, "target": {"model": "m"}, "budget": 5}
        assert project.run([{"query": "q"}], "--redis", redis_server.url, **keys).code == 0
        assert project.cli("status", "--redis", redis_server.url).code == 0
        denied = {entry["object"] for entry in admin.acl_log(100)}
    assert {name for name in denied if not name.startswith("client")} == {"info"}


def test_a_replica_a_sentinel_and_a_server_without_a_command_are_named(project, spawn, start_redis, redis_server):
    assert "read-only replica" in refusal(start_redis("--replicaof", "127.0.0.1", redis_server.port).url)
    assert "no scripting (EVALSHA)" in refusal(start_redis("--rename-command", "EVALSHA", "").url)
    assert "older than Redis 6" in refusal(start_redis("--rename-command", "HELLO", "", password="hunter2").url)
    port = free_port()
    settings = project.write("sentinel.conf", f"bind 127.0.0.1\nport {port}\n")
    spawn(["redis-server", settings, "--sentinel"]).wait_for_text("Sentinel ID")
    assert "is a Sentinel" in refusal(f"redis://127.0.0.1:{port}")
    assert "Sentinel" in refusal(f"sentinel://127.0.0.1:{port}")


def test_a_full_redis_is_accepted_and_a_loading_one_is_named(start_redis):
    with connect(start_redis("--maxmemory", 1).url) as client:
        assert client.ping()
    redis = start_redis("--key-load-delay", 100_000, "--loading-process-events-interval-bytes", 1024)
    with redis.client() as client:
        client.config_set("rdbcompression", "no")
        client.mset({str(key): "x" * 2000 for key in range(1000)})
        client.save()
    redis.process.kill()
    redis._spawn(redis.process.popen.args).wait_for_text("Loading RDB")
    wait_until(lambda: "still loading its data). Try again" in refusal(redis.url))


@pytest.mark.parametrize(
    ("policy", "memory", "warns"),
    [
        ("allkeys-lru", "1gb", True),
        ("volatile-ttl", "1gb", True),
        ("noeviction", "1gb", False),
        ("allkeys-lru", 0, False),
    ],
)
def test_a_policy_that_drops_keys_gets_a_warning(project, start_redis, policy, memory, warns):
    outcome = project.cli("status", "--redis", start_redis("--maxmemory", memory, "--maxmemory-policy", policy).url)
    assert (outcome.code, f"has maxmemory-policy {policy}" in outcome.stderr) == (0, warns)


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("rediss://{}?ssl_cert_reqs=CERT_NONE", "ssl_cert_reqs=CERT_NONE, which is not valid. Did you mean 'none'?"),
        ("rediss://{}?ssl_cert_reqs=false", "Choose from: required, optional, none"),
        ("rediss://{}?ssl_ca_cert=a", "unknown option, ssl_ca_cert. Did you mean 'ssl_ca_certs'?"),
        ("rediss://{}?ssl_validate_ocsp=true", "unknown option, ssl_validate_ocsp"),
        ("rediss://{}?ssl_ca_certs=absent.pem", "ssl_ca_certs, absent.pem, does not exist"),
        ("rediss://{}?ssl_ca_certs=text.pem&ssl_password=hunter2", "Check the URL's ssl_ options"),
        ("rediss://{}?ssl_keyfile=text.pem", "without ssl_certfile"),
        ("rediss://{}?ssl_min_version=1.2", "invalid value for ssl_min_version"),
        ("rediss://{}?ssl_min_version=12", "TLS 1.2 is 771"),
        ("redis://{}?ssl_cert_reqs=none", "ssl_cert_reqs, but redis:// does not use TLS"),
        ("rediss://{}", "that the server uses TLS on that port"),
        ("redis://{}/abc", "database is not a number"),
        ("redis://:a?hunter2=b@{}", "malformed"),
    ],
)
def test_a_bad_tls_option_is_named(project, redis_server, url, named):
    project.write("text.pem", "not a certificate")
    assert named in refusal(url.format(f"127.0.0.1:{redis_server.port}/0"))


@pytest.mark.parametrize("options", ["ssl_cert_reqs=none", "ssl_ca_certs=cert.pem&ssl_check_hostname=false"])
def test_celery_reads_the_tls_options_as_we_do(project, start_redis, options):
    key, certificate, port = project.folder / "key.pem", project.folder / "cert.pem", free_port()
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout {key.name} -out {certificate.name}"
    subprocess.run([require("openssl", "apt install openssl"), *request.split()], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    redis = start_redis(*tls)
    redis.url = f"rediss://127.0.0.1:{port}/0?{options}"
    project.workers(redis)
    assert project.run(ROWS, "--redis", redis.url, patience=5).code == 0

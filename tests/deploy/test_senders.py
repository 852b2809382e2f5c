"""The purges that real sites send, through the proxy, to caches that run the shipped files.

Each case names the pages that must go, and every other page must stay. Starting a cache costs more
than all the cases, so one test runs many.
"""

import functools
import re
import socket

from tests.support.caches import Deployment, nginx_cache, varnish_cache
from tests.support.client import Client
from tests.support.processes import REPOSITORY

SITE, OTHER, CACHE = "example.test", "other.test", "127.0.0.1:8080"


def tagged(number):
    drupal = f"node:{number} config:a.b{number} http_response"
    return {
        "X-Magento-Tags": f"store,cat_p_{number}",
        **dict.fromkeys(["Cache-Tags", "Purge-Cache-Tags", "X-Drupal-Cache-Tags"], drupal),
        "X-Cache-Tags": f"site,p-{number}",
        "Surrogate-Key": f"all k{number}",
        "xkey": "all",
        "XKEY": f"k{number} k*{number}",  # a second line
    }


FIELDS = {"/1": tagged(1), "/10": tagged(10), "/2": tagged(2)}
FIELDS["/img/a.png"] = {"Content-Type": "image/png", "X-Pool": "blue"}
ESCAPED = ["/%D0%B0", "/%d0%b0", "/%d0%b0?q=%D0%B1", "/%D0%B0?q=%D0%B1"]
PATHS = ["/", "/blog/", "/blog/a", "/blog/a?x=1", "/en/blog/a", "/a.b/1", "/axb/1"]
PATHS += [*FIELDS, *ESCAPED]
PAGES = [(host, path) for host in (SITE, OTHER) for path in PATHS]
BLOG = ["/blog/", "/blog/a", "/blog/a?x=1"]
REFUSED = None


def here(*paths):
    return {(SITE, path) for path in paths}


def everywhere(*paths):
    return {(host, path) for host, path in PAGES if path in paths}


def fos(host=".*", url=".*", kind=".*"):
    return f"BAN /|Host: {CACHE}|X-Host: {host}|X-Url: {url}|X-Content-Type: {kind}"


def magento(*tags):
    return "X-Magento-Tags-Pattern: " + "¦".join(f"((^¦,){tag}(,¦$))" for tag in tags)


# A request's lines have | between them, so ¦ stands for a bar. Host is the site's unless given.
ONE_URL = [
    ("PURGE /blog/a", here("/blog/a")),
    ("PURGE /", here("/")),
    ("PURGE /blog/a?x=1|Host: Example.TEST:80", here("/blog/a?x=1")),
    ("PURGE /blog/a|Host: example.test:443", here("/blog/a")),
    ("PURGE /absent", set()),
    ("PURGE /%d0%b0", here(*ESCAPED[:2])),
    ("PURGE /%D0%b0?q=%d0%b1", here(*ESCAPED[2:])),
    ("PURGE /\N{CYRILLIC SMALL LETTER A}", here(*ESCAPED[:2])),
    ("PURGE /|X-Purge-Method: default|X-Purge-Key: s3cret", here("/")),
    ("PURGE /|X-Datadog-Tags: a|X-Request-Id: 1|X-Api-Key: a|Accept: */*", here("/")),
    ("URIBAN /img/a.png", here("/img/a.png")),
    ("SOFTPURGE /1", here("/1")),
    ("REFRESH /1|Cookie: a=b", here("/1")),
    ("GET /purge/blog/a?x=1", here("/blog/a?x=1")),
    ("GET /purge/1|Cookie: a=b", here("/1")),
]
UNKNOWN = [
    ("PURGE /|Surrogate-Key: k1", REFUSED),
    ("PURGE /|X-Shop-Tags: k1", REFUSED),
    ("PURGE /|X-Author-Tags: k1", REFUSED),
    ("PURGE /1|X-TagList: k1", REFUSED),
    ("PURGE /|X-Location-Id: 1", REFUSED),
    ("PURGE /|X-Purge-Method: exact|X-Drop: ^/blog", REFUSED),
    ("BAN /|X-Anything: 1", REFUSED),
    ("GET /purge/|key: k1", REFUSED),
    ("PURGE /|key: k1", REFUSED),
    ("PURGE /|X-Drop: ^/blog", REFUSED),
    ("PURGE /|Content-Length: 2||k1", REFUSED),
    ("PURGE /1|X-Purge-Regex: /blog/", REFUSED),
    ("PURGE /|X-Purge-Method: banall", REFUSED),
    ("BAN /|X-Ban-Url: /blog/", REFUSED),
    (fos() + "|X-My-Tags: k1", REFUSED),
    ("PURGEKEYS /", REFUSED),
    ("FULLBAN /", REFUSED),
    ("GET /flush/1", REFUSED),
    ("GET //purge/1", REFUSED),
]
BANS = [
    # Magento
    (f"PURGE /|Host: {CACHE}|" + magento("cat_p_1"), everywhere("/1")),
    ("PURGE /|Host:|" + magento("cat_p_1", "cat_p_2"), everywhere("/1", "/2")),
    ("PURGE /|X-Magento-Tags-Pattern: .*", everywhere("/1", "/10", "/2")),
    ("PURGE /|X-Pool: blue", everywhere("/img/a.png")),
    ("PURGE /|" + magento(*(f"cat_p_{n}" for n in range(10, 355))), everywhere("/10")),
    # Drupal
    ("BAN /|Cache-Tags: node:1", everywhere("/1")),
    (f"BAN /tags|Host: {CACHE}|Cache-Tags: node:1 node:2", everywhere("/1", "/2")),
    ("BAN /|Purge-Cache-Tags: node:1¦config:a.b2¦", everywhere("/1", "/2")),
    ("BAN /|X-Drupal-Cache-Tags: node:1, config:a.b.", everywhere("/1")),
    ("BAN /|Cache-Tags: (draft) node:1", everywhere("/1")),
    ("BAN /|Cache-Tags: (^¦ )node:1( ¦$)", everywhere("/1")),
    ("BAN /|Cache-Tags: " + " ".join(f"node:{n}" for n in range(10, 890)), everywhere("/10")),
    ("BAN /|Cache-Tags: " + " ".join(f"config:a.b{n}" for n in range(10, 560)), everywhere("/10")),
    ("BAN /blog/*", here(*BLOG)),
    ("BAN /*l*g/*?x", here("/blog/a?x=1")),
    ("BAN /.*", here(*PATHS)),
    # WordPress
    ("PURGE /blog/.*|X-Purge-Method: regex", here(*BLOG)),
    ("PURGE /%d0%b0.*|X-Purge-Method: regex", here(*ESCAPED)),
    ("PURGE /.*|X-Purge-Method: regex", here(*PATHS)),
    ("PURGE /|X-Purge-Method: tags|X-Cache-Tags-Pattern: p-1¦p-2", here("/1", "/2")),
    # FOSHttpCache
    (fos() + r"|X-Cache-Tags: (^¦,)(p\-1¦p\-2)(,¦$)", everywhere("/1", "/2")),
    (fos(host="^(example.test)$") + r"|X-Cache-Tags: (^¦,)(p\-1)(,¦$)", here("/1")),
    (fos(url="^/blog/"), everywhere(*BLOG)),
    (fos(host="^(Example.test)$", kind="image/png"), here("/img/a.png")),
    (fos(), set(PAGES)),
    (f"BAN /|X-Host: {OTHER}", set(PAGES) - here(*PATHS)),
    # xkey
    (f"PURGEKEYS /|Host: {CACHE}|xkey-purge: k1", everywhere("/1")),
    ("PURGEKEYS /|xkey-softpurge: k1 k*2", everywhere("/1", "/2")),
    ("PURGEKEYS /|xkey-purge: k1|xkey-softpurge: k2", everywhere("/1", "/2")),
    ("PURGE /|xkey: all", everywhere("/1", "/10", "/2")),
    # Plain
    ("BAN /a.b/", here("/a.b/1")),
    ("BAN /|User-Agent: a|Accept: */*|X-Request-Id: 1|Authorization: Basic YQ==", here(*PATHS)),
    (r"BAN /|Ban-Tags: \bnode:1\b", here("/1")),
    ("PURGE /img/*", here("/img/a.png")),
    ("PURGE /blog/a|Host:", everywhere("/blog/a")),
]
MALFORMED = [
    ("BAN /|Cache-Tags:", REFUSED),
    ("BAN /|Cache-Tags: ,", REFUSED),
    ("BAN /|Cache-Tags: node:1|Cache-Tags: node:2", REFUSED),
    ("PURGE /|X-Magento-Tags-Pattern: (", REFUSED),
    ("PURGE /|X-Magento-Tags-Pattern:", REFUSED),
    ("PURGE /|X-Purge-Method: tags", REFUSED),
    ("PURGE /|X-Magento-Tags-Pattern: (.+)+!", REFUSED),
    ("PURGE /.*a.*b.*c|X-Purge-Method: regex", REFUSED),
    (fos(url=r"^(\w*)*!"), REFUSED),
    (fos(url=". && obj.status != 0"), REFUSED),
]
SETTINGS = {
    "methods": "PURGE, BAN, PURGEKEYS, URIBAN, SOFTPURGE, REFRESH, FULLBAN",
    "paths": "/purge/, /flush/",
    "repeat_after": 0,
}


def send(port, request):
    head, _, body = request.partition("||")
    line, *fields = head.split("|")
    if not any(field.startswith("Host:") for field in fields):
        fields.append(f"Host: {SITE}")
    lines = [f"{line} HTTP/1.1", *(field for field in fields if field != "Host:"), "", body]
    with socket.create_connection(("127.0.0.1", port), timeout=20) as sock:
        sock.sendall("\r\n".join(lines).replace("¦", "|").encode())
        return int(sock.makefile("rb").readline().split()[1])


def check(run, cache, cases, **settings):
    pool = Deployment(run, "ab", cache=cache, purge=SETTINGS, **settings)
    pool.site.fields_of = FIELDS
    wrong = []
    with pool.proxy.client() as client:

        def read():
            return {page: client.get(page[1], {"Host": page[0]}).text for page in PAGES}

        before = read()
        for request, named in cases:
            pool.site.versions.update(PATHS)
            status, after = send(pool.proxy.port, request), read()
            gone = {page for page in PAGES if after[page] != before[page]}
            if (status, gone) != ((502, set()) if named is REFUSED else (200, named)):
                wrong.append((request[:100], status, sorted(gone)))
            before = after
    assert wrong == []
    assert set(pool.site.fetches) == set(PATHS)  # No purge has reached the origin.
    return pool


def varnish_with(rules):
    return functools.partial(varnish_cache, rules=rules)


def test_varnish_drops_exactly_what_each_sender_names(run):
    pool = check(run, varnish_cache, ONE_URL + UNKNOWN + BANS + MALFORMED)
    for method in ("PURGE", "BAN", "PURGEKEYS", "URIBAN"):
        with Client(pool.caches["a"].port) as stranger:
            stranger.connection.source_address = ("127.0.0.9", 0)
            assert stranger.request(method, "/1", {"xkey": "k1"}).status == 403


def test_nginx_drops_single_urls_and_refuses_the_rest(run):
    rest = [(request, REFUSED) for request, _ in BANS + MALFORMED]
    check(run, nginx_cache, ONE_URL + UNKNOWN + rest)


def test_a_users_own_rules_below_the_include_get_the_first_say(run):
    rules = """
        sub vcl_recv {
            if (req.http.X-Magento-Tags-Pattern == "mine" || req.method == "FULLBAN") {
                ban("req.url == /2");
                return (synth(200));
            }
            if (req.http.X-Shop-Tags) {
                ban("obj.http.X-Cache-Tags ~ " + req.http.X-Shop-Tags);
                return (synth(200));
            }
            if (req.http.X-Purge-Method == "regex" && req.url == "/blog/.*") {
                return (synth(403));
            }
            if (req.method == "PURGE" && req.http.Do == "refuse") { return (synth(405)); }
            if (req.http.Do == "login") { return (synth(401)); }
            if (req.http.Do == "list" && req.method != "GET") { return (synth(405)); }
            set req.http.X-Url = req.url;
            set req.http.X-Host = req.http.Host;
            set req.url = regsub(req.url, "^/alias", "");
            if (req.http.Do == "trust") { unset req.http.Ring-Selectors; }
            if (req.http.Do == "pass") { return (pass); }
            if (req.http.Do == "hash") { return (hash); }
            if (req.http.Do == "redirect") { return (synth(301)); }
        }
        sub vcl_backend_fetch { set bereq.http.Host = "origin.test"; }
        sub vcl_hit { return (deliver); }
        sub vcl_synth { return (deliver); }
    """
    cases = [
        ("PURGE /|X-Magento-Tags-Pattern: mine", everywhere("/2")),
        ("FULLBAN /", everywhere("/2")),
        ("PURGE /|X-Shop-Tags: p-10", everywhere("/10")),
        ("PURGE /blog/.*|X-Purge-Method: regex", REFUSED),
        ("PURGE /|X-Purge-Key: s3cret|Do: trust", here("/")),
        ("PURGE /1|Do: refuse", REFUSED),
        ("BAN /blog/", here(*BLOG)),
        (fos(url="^/blog/"), everywhere(*BLOG)),
        ("GET /purge/alias/1", here("/1")),
    ]
    # Rules that were written for readers must not swallow a purge.
    for action in ("pass", "hash", "redirect", "login", "list"):
        cases.append((f"PURGE /1|Do: {action}", here("/1")))
        cases.append((f"BAN /absent|Cache-Tags: node:1|Do: {action}", everywhere("/1")))
        cases.append((f"PURGE /1|Do: {action}|Content-Length: 2||{{}}", here("/1")))
    check(run, varnish_with(rules), cases)


def documented_vcl(name):
    (rules,) = re.findall(r"```vcl\n(.*?)```", (REPOSITORY / "docs" / name).read_text(), re.DOTALL)
    return varnish_with(rules)


def test_the_documented_rules_add_a_kind_of_purge_and_excuse_a_field(run):
    cases = [
        ("PURGE /|Surrogate-Key: k1", everywhere("/1")),
        ("PURGE /|X-Purge-Key: s3cret", here("/")),
    ]
    check(run, documented_vcl("purging.md"), cases)


def test_the_documented_vcl_and_query_settings_keep_one_copy_of_a_page(run):
    query = {"ignore": ["utm_*", "gclid"], "sort": True}
    pool = Deployment(run, "ab", cache=documented_vcl("configuration.md"), query=query)
    targets = [f"/p?utm_source={n}&b=2&gclid={n}&utm_x&a=1" for n in range(20)] + ["/p?a=1&b=2"]
    assert len({response.node for response in pool.read_all(targets)}) == 1
    assert pool.site.fetches == {"/p?a=1&b=2": 1}
    assert pool.proxy.request("PURGE", "/p?b=2&a=1&gclid=x").status == 200
    pool.read_all([*targets, "/p?gclid=1", "/p"])
    assert pool.site.fetches == {"/p?a=1&b=2": 2, "/p": 1}

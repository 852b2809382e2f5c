vcl 4.1;

# Your origin. It comes first, which makes it the default.
backend origin {
    .host = "origin:8000";
}

# ringproxy's handoff.listen.
backend handoff {
    .host = "proxy:8082";
    .connect_timeout = 1s;
}

# The addresses that ringproxy connects from. Which clients may purge is its setting purge.allow.
acl ringproxy {
    "127.0.0.1";
    "172.29.86.10";
}

include "./ringproxy.vcl";

# Your own rules go below. They see each purge first, and may answer it themselves.

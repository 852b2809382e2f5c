# What Varnish 7 needs behind ringproxy: purges, and warm handoff. Include it before your own
# rules, after defining the backend `handoff` and the ACL `ringproxy`; see default.vcl.

import std;

sub vcl_recv {
    if (client.ip !~ ringproxy) {
        if (req.method == "PURGE" || req.method == "BAN") {
            return (synth(403));
        }
        unset req.http.Ring-Handoff;
        unset req.http.Ring-Fill;
    }

    # The built-in rules do this too, but a purge never reaches them.
    if (req.http.Host) {
        set req.http.Host = std.tolower(req.http.Host);
    }

    # PURGE drops one URL. If your rules rewrite URLs or Host, do so above the include.
    if (req.method == "PURGE") {
        return (purge);
    }

    # BAN drops the host's objects whose Cache-Tags match the pattern in Ban-Tags or, without that
    # field, those whose URLs begin with the target.
    if (req.method == "BAN") {
        if (req.http.Ban-Tags) {
            set req.http.Ring-Ban = "obj.http.Cache-Tags ~ " + req.http.Ban-Tags;
        } else {
            set req.http.Ring-Ban = "obj.http.Ring-Url ~ ^" + regsuball(req.url, "\W", "\\\0");
        }
        if (std.ban("obj.http.Ring-Host == " + req.http.Host + " && " + req.http.Ring-Ban)) {
            return (synth(200, "Banned"));
        }
        return (synth(400, std.ban_error()));
    }
}

# As a key's new owner: a miss is fetched from the previous owner, or else from the origin.

sub vcl_backend_fetch {
    unset bereq.http.Ring-Fill;
    if (bereq.http.Ring-Handoff && bereq.retries == 0 && !bereq.uncacheable && !bereq.is_bgfetch) {
        set bereq.backend = handoff;
        return (fetch);
    }
    if (bereq.backend == handoff) {
        set bereq.backend = default;
    }
    unset bereq.http.Ring-Handoff;
}

sub vcl_backend_response {
    if (bereq.backend == handoff) {
        if (beresp.http.Ring-TTL) {
            # The previous owner has applied your rules already; its copy keeps its lifetime.
            set beresp.ttl = std.duration(beresp.http.Ring-TTL + "s", 0s);
            set beresp.grace = std.duration(beresp.http.Ring-Grace + "s", 0s);
            unset beresp.http.Ring-TTL;
            unset beresp.http.Ring-Grace;
            return (deliver);
        }
        if (beresp.status >= 500) {
            return (retry);
        }
    }
    # With these in the object, Varnish can apply bans in the background.
    set beresp.http.Ring-Url = bereq.url;
    set beresp.http.Ring-Host = bereq.http.Host;
}

sub vcl_backend_error {
    if (bereq.backend == handoff) {
        return (retry);
    }
}

# As a key's previous owner: the copy goes out as it is stored, with its tags and its lifetime.

sub vcl_deliver {
    if (req.http.Ring-Fill) {
        if (obj.can_esi) {
            return (synth(503));  # The assembled page would outlive its parts.
        }
        if (!obj.uncacheable) {
            set resp.http.Ring-TTL = obj.ttl;
            set resp.http.Ring-Grace = obj.grace;
        }
        return (deliver);
    }
    unset resp.http.Ring-Url;
    unset resp.http.Ring-Host;
}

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
        unset req.http.Ring-Purge;
    }

    # The cache that asks may be the very one that this cache's own fetch is waiting for.
    if (req.http.Ring-Fill == "2") {
        set req.hash_ignore_busy = true;
    }

    # ringproxy puts a purge's method in Ring-Purge. Its release 0.1.0 did not.
    if (req.method ~ "^(PURGE|BAN|PURGEKEYS|URIBAN|SOFTPURGE|REFRESH)$") {
        set req.http.Ring-Purge = req.method;
    }
    if (req.http.Ring-Purge == req.method) {
        set req.hash_ignore_busy = true;
        if (!req.http.Ring-Url) {
            call ringproxy_read_limits;
        } elsif (req.method == "GET" && req.http.Ring-Url ~ "^/purge/") {
            # It goes through your rules again, as the PURGE that it stands for.
            set req.url = regsub(req.http.Ring-Url, "^/purge", "");
            set req.method = "PURGE";
            set req.http.Ring-Purge = "PURGE";
            unset req.http.Ring-Url;
        } else {
            call ringproxy_purge;
        }
    }

    # One name for each site, so that readers and purges agree.
    if (req.http.Host) {
        set req.http.Host = regsub(std.tolower(req.http.Host), ":(80|443)$", "");
    }
}

# Your rules see each purge first. One that they would relay, look up or redirect is still
# unanswered. It is restarted, with the URL and Host that they gave it, for `ringproxy_purge`.

sub ringproxy_catch_purge {
    if (req.http.Ring-Purge == req.method || (req.http.Ring-Purge && req.method == "RINGTEST")) {
        return (synth(799));
    }
}

sub vcl_pipe {
    call ringproxy_catch_purge;
}

sub vcl_pass {
    call ringproxy_catch_purge;
}

sub vcl_builtin_miss {
    call ringproxy_catch_purge;
}

sub vcl_deliver {
    call ringproxy_catch_purge;
}

sub vcl_synth {
    if (req.http.Ring-Purge == req.method) {
        set req.http.Ring-Url = req.url;
        set req.http.Ring-Host = req.http.Host;
        # By custom, statuses from 700 stand for redirects.
        if (resp.status >= 700 || (resp.status >= 300 && resp.status < 400)) {
            return (restart);
        }
        # These may be from a login or a list of methods, which would refuse a made-up method alike.
        if (resp.status == 401 || resp.status == 405 || resp.status == 501) {
            set req.http.Ring-Refusal = resp.status + " " + resp.reason;
            set req.method = "RINGTEST";
            return (restart);
        }
    } elsif (req.http.Ring-Purge && req.method == "RINGTEST") {
        set req.method = req.http.Ring-Purge;
        if (req.http.Ring-Refusal == resp.status + " " + resp.reason) {
            return (restart);
        }
        set resp.status = std.integer(regsub(req.http.Ring-Refusal, " .*", ""), 405);
    }
}

# FOSHttpCache limits each ban by three patterns. Sites' rules often set fields of the same names,
# so these are read first.
sub ringproxy_read_limits {
    unset req.http.Ring-Limits;
    if (req.http.Ring-Selectors ~ "(^| )x-(url|host|content-type)( |$)") {
        if ("" + req.http.X-Host + req.http.X-Url + req.http.X-Content-Type ~ "\s") {
            return (synth(400, "Write a space as \x20"));
        }
        set req.http.Ring-Limits = "obj.http.Ring-Host ~ (?i)" + req.http.X-Host +
            " && obj.http.Ring-Url ~ (?:" + req.http.X-Url + ") &&";
        if (req.http.X-Content-Type && req.http.X-Content-Type != ".*") {
            set req.http.Ring-Limits += " obj.http.Content-Type ~ " + req.http.X-Content-Type + " &&";
        }
    }
}

sub ringproxy_purge {
    unset req.http.Ring-Purge;
    if (client.ip !~ ringproxy) {
        return (synth(403));
    }
    set req.url = req.http.Ring-Url;
    set req.http.Host = req.http.Ring-Host;
    if (req.method !~ "^(PURGE|BAN|PURGEKEYS|URIBAN|SOFTPURGE|REFRESH)$") {
        return (synth(501, "No rule for this purge"));
    }

    # ringproxy lists the fields that seem to select pages. Each must be known, and come once.
    if (req.http.Ring-Selectors ~ "(^| )(\S+) \2( |$)" ||
        req.http.Ring-Selectors ~ {"(?x) (^|\s) (?!(
            x-magento-tags-pattern | x-pool | (purge-|x-|x-drupal-)?cache-tags | x-cache-tags-pattern |
            xkey(-purge|-softpurge)? | ban-tags | x-purge-method | x-url | x-host | x-content-type
        )(\s|$)) \S"} ||
        (req.http.X-Purge-Method && req.http.X-Purge-Method !~ "(?i)^(default|exact|regex|tags)$")) {
        return (synth(501, "No rule for a field of this purge"));
    }

    unset req.http.Ring-Banned;
    call ringproxy_purge_any_site;
    call ringproxy_purge_one_site;
    if (req.http.Ring-Banned) {
        return (synth(200, "Banned"));
    }
    if (req.http.Ring-Selectors || req.method == "PURGEKEYS" || req.http.X-Purge-Method == "tags") {
        return (synth(400, "The purge names no tags"));
    }
    call ringproxy_purge_target;
}

# These senders give the cache's own name as Host, or none.
sub ringproxy_purge_any_site {
    set req.http.Ring-Scope = "" + req.http.Ring-Limits;

    # Magento.
    if (req.http.X-Magento-Tags-Pattern) {
        set req.http.Ring-Field = "X-Magento-Tags";
        set req.http.Ring-Match = req.http.X-Magento-Tags-Pattern;
        call ringproxy_ban_pattern;
    }
    if (req.http.X-Pool) {
        set req.http.Ring-Field = "X-Pool";
        set req.http.Ring-Match = req.http.X-Pool;
        call ringproxy_ban_pattern;
    }

    # Drupal and FOSHttpCache, whose pages carry their tags in a field of the same name.
    if (req.http.Cache-Tags) {
        set req.http.Ring-Field = "Cache-Tags";
        set req.http.Ring-Match = req.http.Cache-Tags;
        call ringproxy_ban_tags_or_pattern;
    }
    if (req.http.Purge-Cache-Tags) {
        set req.http.Ring-Field = "Purge-Cache-Tags";
        set req.http.Ring-Match = req.http.Purge-Cache-Tags;
        call ringproxy_ban_tags_or_pattern;
    }
    if (req.http.X-Drupal-Cache-Tags) {
        set req.http.Ring-Field = "X-Drupal-Cache-Tags";
        set req.http.Ring-Match = req.http.X-Drupal-Cache-Tags;
        call ringproxy_ban_tags_or_pattern;
    }
    if (req.http.X-Cache-Tags) {
        set req.http.Ring-Field = "X-Cache-Tags";
        set req.http.Ring-Match = req.http.X-Cache-Tags;
        call ringproxy_ban_tags_or_pattern;
    }

    # xkey. A soft purge drops its pages too, or they would be served once more.
    if (req.http.xkey || req.http.xkey-purge || req.http.xkey-softpurge) {
        set req.http.Ring-Field = "xkey";
        set req.http.Ring-Match = req.http.xkey + " " + req.http.xkey-purge + " " +
            req.http.xkey-softpurge;
        call ringproxy_ban_tags;
    }

    if (req.http.Ring-Limits && !req.http.Ring-Banned) {
        set req.http.Ring-Field = "Ring-Url";
        set req.http.Ring-Match = "^";
        call ringproxy_ban_pattern;
    }
}

sub ringproxy_purge_one_site {
    set req.http.Ring-Scope = "";
    if (!req.http.Ring-Any-Host) {
        set req.http.Ring-Scope = "obj.http.Ring-Host == " + req.http.Host + " &&";
    }

    if (req.http.Ban-Tags) {
        set req.http.Ring-Field = "Cache-Tags";
        set req.http.Ring-Match = req.http.Ban-Tags;
        call ringproxy_ban_pattern;
    }

    # WordPress.
    if (req.http.X-Cache-Tags-Pattern) {
        set req.http.Ring-Field = "X-Cache-Tags";
        set req.http.Ring-Match = req.http.X-Cache-Tags-Pattern;
        call ringproxy_ban_tags_or_pattern;
    }
    if (req.http.X-Purge-Method ~ "(?i)regex") {
        set req.http.Ring-Field = "Ring-Url";
        set req.http.Ring-Match = "^(?:" + req.url + ")";
        call ringproxy_ban_pattern;
    }
}

# BAN drops the URLs that begin with the target, and the other methods drop that one URL. In BAN,
# and in a target that ends with it, * or .* stands for any text.
sub ringproxy_purge_target {
    set req.http.Ring-Field = "Ring-Url";
    if (req.method == "BAN" || req.url ~ "\*$") {
        set req.http.Ring-Match =
            "^" + regsuball(regsuball(req.url, "\W", "\\\0"), "(\\\.)?\\\*", "(*COMMIT).*?");
    } elsif (req.http.Ring-Any-Host) {
        set req.http.Ring-Match = "^" + regsuball(req.url, "\W", "\\\0") + "$";
    } else {
        return (purge);
    }
    call ringproxy_ban_pattern;
    return (synth(200, "Banned"));
}

# Each of these drops the pages within Ring-Scope whose field Ring-Field fits Ring-Match.

sub ringproxy_ban_tags_or_pattern {
    if (req.http.Ring-Match ~ "^[(^\\]\S*$|\\[bs](\W|$)|\$(\)|$)|[.\]][*+]") {
        call ringproxy_ban_pattern;
    } else {
        call ringproxy_ban_tags;
    }
}

# Whole tags, with spaces, commas or bars between them: node:1 does not drop node:10.
sub ringproxy_ban_tags {
    if (req.http.Ring-Match !~ "[^\s,|]") {
        return (synth(400, "The purge names no tags"));
    }
    set req.http.Ring-Match = "(?:^|[\s,|])(?=[^\s,|])(?:" +
        regsuball(regsuball(req.http.Ring-Match, "[^\w\s,|:-]", "\\\0"), "[\s,|]+", "|") +
        ")(?:[\s,|]|$)";
    call ringproxy_ban_pattern;
}

sub ringproxy_ban_pattern {
    if (req.http.Ring-Match == "") {
        return (synth(400, "The purge's pattern is empty"));
    }
    # A space would end the pattern, and begin another part of the ban.
    set req.http.Ring-Ban = req.http.Ring-Scope + " obj.http." + req.http.Ring-Field + " ~ " +
        regsuball(req.http.Ring-Match, "\\?\s", "\\x20");
    # Varnish 7.1 crashes when a ban's pattern backtracks too much, as (a+)+ and .*a.*b.*c do.
    if (req.http.Ring-Ban ~ "[*+][^()\s]*+\)++[*+{]|((?<!\\)\.[*+][^?|\s)][^|\s]*?){3}") {
        return (synth(400, "The purge's pattern has too many repetitions"));
    }
    if (!std.ban(req.http.Ring-Ban)) {
        return (synth(400, std.ban_error()));
    }
    set req.http.Ring-Banned = "1";
}

# A miss is fetched from the cache that Ring-Handoff names, or else from the origin.

sub vcl_backend_fetch {
    unset bereq.http.Ring-Fill;
    if (bereq.retries == 0) {  # as readers know the page, whatever your rules tell the origin
        set bereq.http.Ring-Url = bereq.url;
        set bereq.http.Ring-Host = bereq.http.Host;
    }
    if (bereq.http.Ring-Handoff && bereq.retries == 0 && !bereq.uncacheable) {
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
            # The other cache has applied your rules already; its copy keeps its lifetime.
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
    set beresp.http.Ring-Url = bereq.http.Ring-Url;
    set beresp.http.Ring-Host = bereq.http.Ring-Host;
    # A ban sees only the first line of a field.
    std.collect(beresp.http.X-Magento-Tags, ",");
    std.collect(beresp.http.Cache-Tags, ",");
    std.collect(beresp.http.Purge-Cache-Tags, ",");
    std.collect(beresp.http.X-Drupal-Cache-Tags, ",");
    std.collect(beresp.http.X-Cache-Tags, ",");
    std.collect(beresp.http.xkey, ",");
}

sub vcl_backend_error {
    if (bereq.backend == handoff) {
        return (retry);
    }
}

# When another cache asks: the copy goes out as it is stored, with its tags and its lifetime.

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

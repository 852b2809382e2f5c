"""HAProxy, in front of the proxy."""

from tests.support.processes import Server, require


class HAProxy(Server):
    """`sections` follow the defaults in its file. LISTEN stands for the address."""

    def __init__(self, sections, **options):
        super().__init__(**options)
        (self.directory / "haproxy.cfg").write_text(f"""
            global
                nbthread 1
                maxconn 100
            defaults
                timeout connect 10s
                timeout client 60s
                timeout server 60s
            {sections.replace("LISTEN", self.address)}\n""")

    def command(self):
        return [require("haproxy", "haproxy"), "-db", "-f", "haproxy.cfg"]

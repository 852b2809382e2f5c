"""The proxy.

A **worker** reads a request from a **downstream** connection, takes its **key**, and relays it to
the key's owner over an **upstream** connection; the request and its response are an **exchange**.
The **supervisor** decides **membership** and health, and sends each worker a **snapshot** of both.

    protocols    the rules of each protocol, as pure functions, and the loops that read bytes
    net          connections, TLS, and the protocols of memcached and Redis
    ipc          what passes between the workers and the supervisor
    worker       start at listeners/downstream.py to follow a request
    supervisor   a controller for each pool, and the workers' processes
    admin        the REST API and the metrics
    cli          the commands
"""

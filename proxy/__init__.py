"""The proxy.

A **worker** reads a request from a **downstream** connection, takes its **key**, and relays it to
the key's owner over an **upstream** connection; the request and its response are an **exchange**.
The **supervisor** decides **membership** and health, and sends each worker a **snapshot** of both.

    http      the rules of HTTP/1, as pure functions
    relay     the worker; start at downstream.py to follow a request
    stores    the protocols of memcached and Redis
    link      what passes between the workers and the supervisor
    control   the supervisor
    admin     the REST API and the metrics
    cli       the commands
"""

"""Throwaway certificates."""

import trustme


def issue(directory, *names):
    """Write a new authority's certificate for some names. Return the settings and the CA file."""
    authority = trustme.CA()
    leaf = authority.issue_cert(*names)
    leaf.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    leaf.private_key_pem.write_to_path(directory / "key.pem")
    ca_file = directory / f"ca-{len(list(directory.iterdir()))}.pem"
    authority.cert_pem.write_to_path(ca_file)
    return {"cert": str(directory / "cert.pem"), "key": str(directory / "key.pem")}, str(ca_file)

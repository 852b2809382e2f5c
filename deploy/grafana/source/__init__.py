"""The source of ../dashboards. `make dashboards` writes them."""

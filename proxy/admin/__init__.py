"""The admin API. Its calls are in `routes.py` and `pool_calls.py`, and `app.py` serves them."""

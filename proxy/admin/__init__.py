"""The admin API. `routes.py` holds its calls, and `app.py` what is common to them all."""

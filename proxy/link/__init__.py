"""What the workers and the supervisor share: their channel, its messages, and dialing."""

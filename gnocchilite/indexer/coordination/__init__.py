"""What the processes of an installation agree on: members, sacks' pointers and settings."""

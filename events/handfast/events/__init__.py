"""The log: its events, the rules that admit them, the state that they add up to, and its storage."""

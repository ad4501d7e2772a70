"""NATS: the connection, the streams, and the embedded server."""

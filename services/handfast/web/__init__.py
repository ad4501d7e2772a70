"""What the console and the gateway share: a socket, a web server, and a guard around the application."""

"""One site's own files: deploy.yaml, its keys and its bundles, and which runs it accepts."""

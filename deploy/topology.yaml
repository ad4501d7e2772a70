# handfast topology deploy/topology.yaml --out deploy/hosts
schema_version: handfast.topology/v1

# One node or three, each with the address that everyone else dials.
# For three, list three. For other ports: {address: ..., port: 4222, leaf_port: 7422, cluster_port: 6222}
hub:
  hub: hub.example.org

# Each site runs the executor and verifier of its systems, and only dials out.
# `${NAME}` is copied as it is, and read from the site's own environment. Paths start at the site's folder.
sites:
  clinic:
    systems:
      emr:
        act: {url: "${EMR_URL}", headers: {Authorization: "Bearer ${EMR_WRITE_TOKEN}"}}
        read: {url: "${EMR_URL}", headers: {Authorization: "Bearer ${EMR_READ_TOKEN}"}, database: "${EMR_DATABASE}"}
        bundles: [bundles/intake]
  office:
    systems:
      billing:
        act: {url: "${BILLING_URL}"}
        read: {database: "${BILLING_DATABASE}"}
        bundles: [bundles/posting]

people: [front-desk]    # They submit runs, see values, approve and reconcile.
submitters: [portal]    # They submit runs, and can open no values.
monitors: [pager]       # They hear of halts, and nothing else.

# Each takes runs over HTTP, and holds only a submitter's key. Its certificate is for `address`.
gateways:
  api: {address: api.example.org, tokens: {crm: "${CRM_TOKEN}"}}

# Settings of deploy.yaml, for every host. A site can have `settings` of its own.
settings:
  production: true
  policy: standard
  approval: each_item
  # patience: 900    # Seconds for which a step waits out a system that is down. New hosts get this unless you choose.
  # archive: {dir: archive, older_than_days: 90}    # The first hub node moves finished runs out of NATS each day.
  # keep_bundles: true    # A run ends on the version of each bundle that it began on. New hosts get this too.

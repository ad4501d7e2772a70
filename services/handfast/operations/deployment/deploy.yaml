# Where Handfast's log and your systems are. Paths are relative to this file,
# and a value can name an environment variable, as in the example below.
schema_version: handfast.deploy/v1

nats: embedded          # or a list of URLs
data_dir: .handfast     # the embedded store, keys and trust.json
policy: standard        # or regulated
patience: 900           # seconds for which a step waits out a system that is down
keep_bundles: true      # a run ends on the version of each bundle that it began on

# Each save waits for a person unless you choose problems_only or not_gated.
# Once it is written here, no run can ask for less.
# approval: each_item

systems: {}
# systems:
#   emr:
#     act:  {url: "http://127.0.0.1:8001", headers: {Authorization: "Bearer ${EMR_TOKEN}"}}
#     read: {url: "http://127.0.0.1:8001", database: "sqlite:///emr.db"}

# A look-up: it has no action, and its facts come from the verifier's read.
schema_version: handfast.capability/v2
name: account
system: billing
params: {account_no: text}
scope: "account {account_no}"

reads:
  account: {kind: rest, key: id, path: /accounts/, params: {number: "{account_no}"}, records: results}

identity:
  account: {number: "{account_no}"}

facts: {account_id: account.id, repository: account.repository}

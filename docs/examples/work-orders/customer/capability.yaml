# Find the account's customer with this address, or create one.
schema_version: handfast.capability/v2
name: customer
system: billing
params: {account_id: integer, email: text, name: text}
scope: "customer {email}"
settle: 10

reads:
  customers: {kind: rest, key: id, path: /customers/, params: {email: "{email}"}, records: results}

action:
  kind: http
  path: /customers/
  json: {account: "{account_id}", email: "{email}", name: "{name}"}
  refused: [400]
  busy: [429]

effects:
  customer:
    read: customers
    change: created
    if_present: use
    match: {account: "{account_id}", email: "{email}"}
    expect: {name: "{name}"}
    assigned: [number]
    facts: {customer_id: id, customer_no: number}

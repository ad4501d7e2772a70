# Open a patient's account in the billing app, or use the one that is there.
schema_version: handfast.capability/v2
name: opening
system: billing
params: {patient_id: text}
scope: "{patient_id}"
timeout: 10
settle: 1

reads:
  accounts: {kind: sql, key: id, query: "select * from accounts where patient_id = :patient_id"}

action:
  kind: sql
  query: insert into accounts (patient_id) values (:patient_id)

effects:
  account:
    read: accounts
    change: created
    if_present: use
    match: {patient_id: "{patient_id}"}

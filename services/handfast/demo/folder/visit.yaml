# handfast process --spec visit.yaml --out visit
schema_version: handfast.process-contract/v1
name: visit
inputs: {billable: boolean}
children:
  - {name: opening, bundle: opening, envelope: admissions/opening.json}
  - {name: posting, bundle: posting, envelope: admissions/posting.json}
handoffs: [opening.patient_id=posting.patient_id]
when: {posting: {billable: true}}

trials: 3
cases:
  - {name: new, expect: verified, params: {patient_id: "Q-{trial}"}}
  - {name: known, expect: found, params: {patient_id: P-7999}}

trials: 3
cases:
  - {name: normal, expect: verified, params: {mrn: "00999", order_no: "Q-{trial}", reason: trial}}
  - {name: unknown-patient, expect: halted, params: {mrn: nobody, order_no: "Q-{trial}", reason: trial}}

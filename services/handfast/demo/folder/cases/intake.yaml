trials: 3
cases:
  - {name: normal, expect: verified, params: {mrn: "00999", referral_no: "Q-{trial}", reason: trial}}
  - {name: unknown-patient, expect: halted, params: {mrn: nobody, referral_no: "Q-{trial}", reason: trial}}

trials: 3
cases:
  - {name: normal, expect: verified, params: {patient_id: P-7999, referral_no: "Q-{trial}", amount: 1.00}}
  - {name: no-account, expect: halted, params: {patient_id: nobody, referral_no: "Q-{trial}", amount: 1.00}}

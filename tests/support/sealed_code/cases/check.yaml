cases:
  - name: normal
    expect: success
    params: {mrn: 00123, amount: 80.00}
    files: {verify_build_claim: right.csv}
  - name: other-patient
    expect: failure
    params: {mrn: 00456, amount: 80.00}
    files: {verify_build_claim: right.csv}

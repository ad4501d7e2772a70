cases:
  - name: normal
    expect: success
    params: {mrn: 00123, amount: 80.00}
    outputs: {claim: right.csv}

trials: 3
cases:
  - name: normal
    expect: verified
    params:
      patient: Patient/7999
      order_no: "Q-{trial}"
      lines: [{description: trial, quantity: 1, price: 1.00}]
  - name: unknown-party
    expect: halted
    params: {patient: Patient/nobody, order_no: "Q-{trial}", lines: []}

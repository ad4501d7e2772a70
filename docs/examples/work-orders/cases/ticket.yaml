trials: 3
cases:
  - name: new
    expect: verified
    params: {repository: test, order_no: "Q-{trial}", customer_no: C-00001, task: Trial, assignee: fitter}
  - name: already-open
    expect: halted
    params: {repository: test, order_no: TEST, customer_no: C-00001, task: Trial, assignee: fitter}
  - name: unknown-assignee
    expect: refused
    params: {repository: test, order_no: "Q-{trial}", customer_no: C-00001, task: Trial, assignee: nobody}

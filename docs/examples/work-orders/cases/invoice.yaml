trials: 3
cases:
  - {name: new, expect: verified, params: {order_no: "Q-{trial}", customer_id: 1, plan: standard, amount: 1.00}}
  - {name: already-invoiced, expect: halted, params: {order_no: TEST, customer_id: 1, plan: standard, amount: 1.00}}
  - {name: unknown-plan, expect: refused, params: {order_no: "Q-{trial}", customer_id: 1, plan: none, amount: 1.00}}

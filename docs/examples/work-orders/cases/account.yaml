trials: 3
cases:
  - {name: known, expect: verified, params: {account_no: A-TEST}}
  - {name: unknown, expect: halted, params: {account_no: nobody}}

trials: 3
cases:
  - {name: new, expect: verified, params: {account_id: 1, email: "q{trial}@example.org", name: Trial}}
  - {name: known, expect: found, params: {account_id: 1, email: test@example.org, name: Test}}
  - {name: bad-address, expect: refused, params: {account_id: 1, email: "q{trial}", name: Trial}}

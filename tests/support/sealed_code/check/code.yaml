name: check-claim

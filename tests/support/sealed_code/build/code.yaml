name: build-claim
outputs:
  claim: {path: claim.csv, media_type: text/csv}

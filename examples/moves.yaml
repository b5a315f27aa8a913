# Lets the cycle move work that is movable. See docs/moves.md.
apiVersion: rackwise/v1
kind: Policy
metadata:
  name: policy
spec:
  movesPerHour: 300

# Wakes the observer. A pull request runs its own copy of this file, so it has no secret and no permission.
name: idkmesh doorbell

on:
  pull_request:
    types: [closed, synchronize]
  pull_request_review:
    types: [submitted]

permissions: {}

jobs:
  ring:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - run: echo "The observer runs next."

# An event only wakes the job. It asks GitHub what was done, by whom, and with which role.
name: idkmesh dispatch

on:
  issues:
    types: [labeled]
  issue_comment:
    types: [created]

permissions: {}

jobs:
  dispatch:
    if: github.event.label.name == 'idkmesh' || startsWith(github.event.comment.body, '/idkmesh')
    uses: ./.github/workflows/idkmesh-job.yml
    secrets: inherit
    permissions:
      actions: read
      checks: read
      contents: write
      issues: write
      pull-requests: write
      statuses: write

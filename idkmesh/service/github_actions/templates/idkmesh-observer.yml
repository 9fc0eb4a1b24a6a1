# Follows hosted agents, reviews, CI and merges, and takes up what a dead job left.
name: idkmesh observer

on:
  schedule:
    - cron: "7,37 * * * *"
  # This runs from the default branch, and takes nothing from the run that woke it. Add no checkout.
  workflow_run:
    workflows: [idkmesh doorbell]
    types: [completed]
  workflow_dispatch:

permissions: {}

jobs:
  observe:
    uses: ./.github/workflows/idkmesh-job.yml
    secrets: inherit
    permissions:
      actions: read
      checks: read
      contents: write
      issues: write
      pull-requests: write
      statuses: write

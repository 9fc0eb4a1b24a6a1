# Shows an issue's route. Anybody can set it off, so it has no provider's key and starts nothing.
name: idkmesh preview

on:
  issues:
    types: [opened, edited, reopened]

permissions: {}

jobs:
  preview:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    concurrency: idkmesh-preview-${{ github.event.issue.number }}
    permissions:
      contents: write # to take its turn on refs/idkmesh/ledger
      issues: write
    steps:
      - name: Install idkmesh
        run: pipx install "git+@URL@"
      - name: Preview
        run: exec idkmesh job --preview --minutes 5
        env:
          GITHUB_TOKEN: ${{ github.token }}
          IDKMESH_KEY: ${{ secrets.IDKMESH_KEY }}

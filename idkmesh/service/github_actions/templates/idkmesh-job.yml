# The job of the dispatcher and of the observer. Nothing is checked out: code runs only in idkmesh's sandbox.
name: idkmesh job

on:
  workflow_call:

jobs:
  work:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # Each job does all that is due, so nothing is lost when GitHub drops one that waits.
    concurrency: idkmesh-job
    steps:
      - name: Let the sandbox make user namespaces
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy bubblewrap apparmor-profiles
          sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
          sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
      - name: Install idkmesh
        run: pipx install "git+@URL@"
      # Install local agents and the project's toolchains here.
      # - run: npm install --global @anthropic-ai/claude-code
      - name: Work
        run: exec idkmesh job --minutes 100
        env:
          GITHUB_TOKEN: ${{ github.token }}
          IDKMESH_KEY: ${{ secrets.IDKMESH_KEY }}
          # Keep those that idkmesh-config.toml names.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          JULES_API_KEY: ${{ secrets.JULES_API_KEY }}

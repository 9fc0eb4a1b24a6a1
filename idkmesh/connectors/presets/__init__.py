"""Known agent programs, described as data."""

# Each preset has a file in data/. When two installed presets can use the same key, `init` picks the earlier one.
PRESETS = (
    "claude-code",
    "codex",
    "gemini-cli",
    "opencode",
    "aider",
    "mini-swe-agent",
    "qwen-code",
    "copilot-cli",
    "goose",
)

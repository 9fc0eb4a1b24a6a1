"""Runs `idkmesh init` and `idkmesh check` on third-party projects."""
